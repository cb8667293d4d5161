// Switches a figure between its SVG and a zoomable uPlot chart of the data from zoom.py.
"use strict";

const formatNumber = (value) => (value == null ? "" : String(Number(value.toPrecision(7))));

function decodeValues({ start, step, codes }, ArrayType) {
  const bytes = Uint8Array.from(atob(codes), (character) => character.charCodeAt(0));
  const missing = 2 ** (8 * ArrayType.BYTES_PER_ELEMENT) - 1;
  return Array.from(new ArrayType(bytes.buffer), (code) => (code === missing ? null : start + code * step));
}

function drawAnnotations(chart, { bands, cursors }) {
  const { ctx, bbox } = chart;
  const getPosition = (value) => chart.valToPos(value, "x", true);
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width, bbox.height);
  ctx.clip();
  for (const [start, stop, colour] of bands) {
    ctx.fillStyle = colour + "2e";
    ctx.fillRect(getPosition(start), bbox.top, getPosition(stop) - getPosition(start), bbox.height);
  }
  ctx.font = `${11 * devicePixelRatio}px sans-serif`;
  ctx.textAlign = "right";
  ctx.textBaseline = "bottom";
  for (const [value, name, colour] of cursors) {
    ctx.fillStyle = colour;
    ctx.setTransform(0, -1, 1, 0, getPosition(value), bbox.top);
    ctx.fillRect(-bbox.height, 0, bbox.height, name ? 1 : 0.3);
    ctx.fillText(name, -2, -1);
  }
  ctx.restore();
}

function createChart(container, data) {
  const { top, is_logarithmic: isLogarithmic } = data;
  const ys = data.lines.map(({ y }) =>
    decodeValues(y, Uint16Array).map((value) => (isLogarithmic && value != null ? 10 ** value : value)),
  );
  const x = data.x.codes
    ? decodeValues(data.x, Uint32Array)
    : ys[0].map((_, index) => data.x.start + index * data.x.step);
  const values = (_, ticks) => ticks.map(formatNumber);
  const formatX = (_, value) =>
    formatNumber(value) + (top && value ? `; ${top.label}: ${(value * top.factor).toPrecision(5)}` : "");
  const topScale = { from: "x", range: (_, low, high) => [low * top.factor, high * top.factor] };
  return new uPlot(
    {
      width: container.clientWidth,
      height: 340,
      scales: { x: { time: false }, y: { distr: isLogarithmic ? 3 : 1 }, ...(top && { top: topScale }) },
      axes: [
        { label: data.x_label, values, size: 32 },
        { label: data.y_label, values, size: 70 },
        ...(top ? [{ label: top.label, values, size: 32, scale: "top", side: 0, grid: { show: false } }] : []),
      ],
      series: [
        { label: data.x_label, value: formatX },
        ...data.lines.map((line) => ({
          label: line.label,
          stroke: line.colour,
          value: (_, value) => value?.toPrecision(4),
          ...(line.is_stepped && { paths: uPlot.paths.stepped({ align: 1 }) }),
        })),
      ],
      hooks: { drawAxes: [(chart) => drawAnnotations(chart, data)] },
    },
    [x, ...ys],
    container,
  );
}

for (const figure of document.querySelectorAll("figure[data-chart]")) {
  const button = figure.querySelector("button");
  button.hidden = false;
  button.addEventListener("click", () => {
    button.textContent = figure.classList.toggle("zoomed") ? "Close" : "Zoom";
    figure.chart ??= createChart(figure.querySelector(".zoom"), JSON.parse(figure.dataset.chart));
  });
}
