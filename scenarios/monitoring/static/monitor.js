// Draws the snapshots of a monitoring run. All text goes through textContent, never as markup.
(() => {
  const POLL_INTERVAL_MS = 500;
  const REQUEST_TIMEOUT_MS = 5000;
  const COLOURS = ["#5cb8ff", "#ffb454", "#d596ff", "#5fe0c8", "#f2f27a", "#ff8fb8", "#c3ccd5", "#8fe36b", "#ff7a5c", "#8c9bff"];
  const KINDS = { file: "Recording", instruments: "Instruments" };
  const VERDICTS = { "no-fault-found": "NO FAULT FOUND", undecided: "UNDECIDED", fault: "FAULT SUSPECTED" };
  const getElement = (id) => document.getElementById(id);
  const views = new Map();
  let snapshot = JSON.parse(getElement("snapshot").textContent);
  let receivedAt = Date.now(); // unlike performance.now(), it continues while the computer sleeps

  function addElement(parent, tag, className = "", text = "") {
    return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
  }

  function formatDuration(seconds) {
    const [minutes, rest] = [Math.floor(seconds / 60), Math.floor(seconds % 60)];
    const padNumber = (value) => String(value).padStart(2, "0");
    return `${Math.floor(minutes / 60)}:${padNumber(minutes % 60)}:${padNumber(rest)}`;
  }

  const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
  const formatNumber = (value) => (value === null ? "" : String(Number(value.toPrecision(4))));
  const formatUnit = (unit) => (unit ? ` [${unit}]` : "");

  const includeZero = (_, min, max) => uPlot.rangeNum(Math.min(min, 0), Math.max(max, 0), 0.1, true);

  // A plot that fills `container`, and is created again when its series or its size change.
  function createPlot(container, { isLogarithmic, formatX = formatNumber, drawBackground, steps }) {
    let plot, layout;
    return (data) => {
      const { clientWidth: width, clientHeight: height } = container;
      if (layout === (layout = [width, height, data.length].join())) return plot.setData(data);
      const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
      const axis = { stroke: "#9fadba", font: `${0.75 * rem}px system-ui`, gap: 2, ticks: { show: false }, grid: { stroke: "#2b343e", width: 1 } };
      const selectDecades = (ticks) => ticks.map((tick) => (tick.toExponential(3).startsWith("1.000") ? tick : null));
      const formatDecade = (value) => (value === null ? "" : value < 1e-3 ? value.toExponential(0) : formatNumber(value));
      plot?.destroy();
      plot = new uPlot({
        width, height, legend: { show: false }, cursor: { show: false }, padding: [0.4 * rem, 1.8 * rem, 0, 0],
        scales: { x: { time: false }, y: { distr: isLogarithmic ? 3 : 1, ...(drawBackground && { range: includeZero }) } },
        axes: [
          { ...axis, size: 1.3 * rem, space: 4.5 * rem, ...(steps && { incrs: steps }), values: (_, ticks) => ticks.map(formatX) },
          {
            ...axis, size: 3 * rem, space: Math.max(1.3 * rem, height / 8),
            values: (_, ticks) => ticks.map(isLogarithmic ? formatDecade : formatNumber),
            ...(isLogarithmic && { filter: (_, ticks) => selectDecades(ticks), grid: { ...axis.grid, filter: (_, ticks) => selectDecades(ticks) } }),
          },
        ],
        series: data.map((_, index) => (index ? { stroke: COLOURS[(index - 1) % COLOURS.length], width: drawBackground ? 2 : 1, points: { size: 4 } } : {})),
        hooks: { drawClear: drawBackground ? [drawBackground] : [] },
      }, data, container);
    };
  }

  function addFigure(parent, className, options) {
    const figure = addElement(parent, "figure", className);
    const caption = addElement(figure, "figcaption");
    return { caption, draw: createPlot(addElement(figure, "div", "plot"), options) };
  }

  function createView(name, rowCount, hasTrend) {
    const root = addElement(getElement("parts"), "section", rowCount || hasTrend ? "part" : "part compact");
    root.style.setProperty("--rows", rowCount || 1);
    const status = addElement(root, "div", "status");
    addElement(status, "h2", "", name);
    const view = { root, status, rowCount, hasTrend, rows: [] };
    for (const key of ["speed", "state", "reason"]) view[key] = addElement(status, "p", key);
    if (!rowCount && !hasTrend) return view;
    for (let index = 0; index < (rowCount || 1); index++) {
      view.rows.push([addFigure(root, "waveform", {}), addFigure(root, "spectrum", { isLogarithmic: true })]);
    }
    const shadeAlarms = (plot) => {
      const { times_s: times, has_alarm: flags } = view.part.trend;
      const getX = (index) => Math.round(plot.valToPos(times[Math.max(index, 0)], "x", true));
      plot.ctx.fillStyle = "#5c1c24";
      flags.forEach((flag, index) => flag && plot.ctx.fillRect(getX(index - 1), plot.bbox.top, getX(index) - getX(index - 1), plot.bbox.height));
    };
    const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200, 86400, 604800, 2419200];
    view.trend = addFigure(root, "trend", { formatX: formatDuration, drawBackground: shadeAlarms, steps });
    view.select = addElement(view.trend.caption, "select");
    view.select.ariaLabel = "Indicator";
    view.select.onchange = () => drawTrend(Object.assign(view, { isChosen: true }));
    view.legend = addElement(view.trend.caption, "span", "legend");
    return view;
  }

  function drawTrend({ part: { trend }, select, legend, trend: figure, isChosen }) {
    for (const { title, unit } of trend.groups) {
      if (![...select.options].some((option) => option.value === title)) {
        select.add(new Option(`Trend: ${title}${formatUnit(unit)}`, title));
      }
    }
    if (!isChosen) select.value = trend.groups[0]?.title;
    const series = trend.groups.find((group) => group.title === select.value)?.series ?? [];
    legend.replaceChildren();
    series.forEach(({ name }, index) => {
      addElement(legend, "span", "", name.replaceAll("_", " ")).style.color = COLOURS[index % COLOURS.length];
    });
    figure.draw([trend.times_s, ...series.map((each) => each.values)]);
  }

  function drawPlots() {
    // A view only grows, so that the layout stays while a signal is absent.
    const getLayout = ({ name, channels, trend }) => [
      Math.max(channels.length, views.get(name)?.rowCount ?? 0), trend.times_s.length > 0,
    ];
    const hasLayout = (part, view) => view && `${[view.rowCount, view.hasTrend]}` === `${getLayout(part)}`;
    if (views.size > snapshot.parts.length) views.clear(); // another run has taken the port
    if (!views.size || !snapshot.parts.every((part) => hasLayout(part, views.get(part.name)))) {
      getElement("parts").replaceChildren();
      for (const part of snapshot.parts) views.set(part.name, createView(part.name, ...getLayout(part)));
      const [first, second] = [...views.values()].filter((view) => view.rows.length);
      first?.root.classList.toggle("single", !second && first.rows.length === 1);
    }
    drawStates();
    for (const part of snapshot.parts) {
      const view = Object.assign(views.get(part.name), { part });
      view.rows.forEach(([waveform, spectrum], index) => {
        const channel = part.channels[index];
        waveform.caption.textContent = channel ? `${channel.name}${formatUnit(channel.unit)} against time [s]` : "No signal";
        spectrum.caption.textContent = channel ? `Spectrum${formatUnit(channel.unit && `${channel.unit} rms`)} against frequency [Hz]` : "No signal";
        waveform.draw(channel?.waveform ?? [[], []]);
        spectrum.draw(channel?.spectrum ?? [[], []]);
      });
      if (view.trend) drawTrend(view);
    }
  }

  // Returns why the snapshot is not the machine's present state, if it is not.
  function describeStaleness() {
    const silentS = (Date.now() - receivedAt) / 1000;
    if (!snapshot.is_running) return "MONITORING ENDED";
    if (Math.abs(silentS) > snapshot.max_age_s) return "NO CONNECTION TO THE MONITOR";
    if (snapshot.outage !== null) return "INSTRUMENT LOST";
    if (!snapshot.parts.length) return "WAITING FOR THE SIGNAL";
    return snapshot.age_s > snapshot.max_age_s ? `DATA ${Math.round(snapshot.age_s)} s OLD` : null;
  }

  function classifyPart(part, staleness) {
    const earlier = formatCount(part.alarm_count, "earlier alarm");
    if (part.alarms.length) return ["alarm", `ALARM: ${part.alarms.join("; ")}`];
    if (staleness) return ["stale", `NO LIVE VERDICT${part.alarm_count ? `, ${earlier}` : ""}`];
    const text = part.is_idle ? "IDLE" : VERDICTS[part.verdict];
    if (part.alarm_count) return ["cleared", `${text}, ${earlier}`];
    return [part.is_idle ? "idle" : part.verdict === "no-fault-found" ? "pass" : "undecided", text];
  }

  function drawStates() {
    const staleness = describeStaleness();
    const states = snapshot.parts.map((part) => {
      const view = views.get(part.name);
      const [state, text] = classifyPart(part, staleness);
      const isPast = staleness && snapshot.outage === null;
      const prefix = isPast ? `Last verdict, ${part.verdict}: ` : state === "alarm" && part.verdict !== "fault" ? `Now ${part.verdict}: ` : "";
      view.status.dataset.state = state;
      view.state.textContent = text;
      view.reason.textContent = view.reason.title = prefix + part.reason;
      view.speed.textContent = part.rpm === null || (staleness && snapshot.is_running) ? "" : `${Math.round(part.rpm)} rpm`;
      return state;
    });
    const listParts = (state) => snapshot.parts.filter((_, index) => states[index] === state).map((part) => part.name).join(", ");
    const [state, text] = [
      ["alarm", `${staleness ? `${staleness} · ` : ""}ALARM: ${listParts("alarm")}`],
      ["stale", staleness],
      ["cleared", `EARLIER ALARM: ${listParts("cleared")}`],
      ["undecided", `UNDECIDED: ${listParts("undecided")}`],
      ["idle", `IDLE: ${listParts("idle")}`],
      ["pass", "NO FAULT FOUND"],
    ].find(([name]) => states.includes(name) || (name === "stale" && staleness));
    Object.assign(getElement("banner"), { textContent: text }).dataset.state = state;
    document.title = `${text} · evrig monitor`;
    document.body.classList.toggle("is-stale", Boolean(staleness) && snapshot.is_running);
  }

  function drawSnapshot() {
    const formatTime = (text) => text.slice(0, 19).replace("T", " ");
    const outages = snapshot.outage_count && `instrument lost ${formatCount(snapshot.outage_count, "time")}`;
    getElement("source").textContent = snapshot.source.split(/[\\/]/).pop();
    getElement("details").textContent = [KINDS[snapshot.kind], snapshot.is_simulated && "SIMULATED SIGNALS", `method ${snapshot.method}`, formatTime(snapshot.wall_time), outages].filter(Boolean).join(" · ");
    getElement("clock").textContent = formatDuration(snapshot.time_s);
    getElement("alarm-count").textContent = formatCount(snapshot.alarm_count, "alarm");
    getElement("alarms").replaceChildren();
    for (const alarm of snapshot.alarms) {
      const isActive = alarm.cleared_s === null;
      const row = addElement(getElement("alarms"), "tr", isActive ? "active" : "");
      const status = isActive ? "active" : `cleared at ${formatDuration(alarm.cleared_s)}`;
      const cells = [formatTime(alarm.raised_at), formatDuration(alarm.raised_s), alarm.part, alarm.text, status, alarm.capture_error ?? alarm.file];
      for (const text of cells) addElement(row, "td", "", text);
    }
    drawPlots();
  }

  async function pollState() {
    const requestedAt = Date.now();
    const next = await fetch("state.json", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) })
      .then((response) => response.json())
      .catch(() => null); // the snapshot ages, and polling continues until a monitor answers
    setTimeout(pollState, POLL_INTERVAL_MS);
    if (next) {
      [snapshot, receivedAt] = [next, requestedAt];
      drawSnapshot();
    }
  }

  addEventListener("resize", drawPlots);
  drawSnapshot();
  setInterval(drawStates, POLL_INTERVAL_MS);
  if (location.protocol !== "file:") setTimeout(pollState, POLL_INTERVAL_MS);
})();
