"""Sphinx configuration of the manual: `sphinx-build -W docs build/manual`."""

project = "evrig"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 4
default_role = "literal"
autodoc_typehints = "none"  # the docstrings give types, with units and shapes
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True, "exclude-members": "model_config"}
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
suppress_warnings = ["ref.python"]  # an attribute such as `label` exists in several classes


def skip_inherited_routing(app, kind, name, member, is_skipped, options):
    """Omit the `set_…_request` methods that scikit-learn generates for each estimator."""
    return is_skipped or (name.startswith("set_") and name.endswith("_request"))


def setup(app):
    app.connect("autodoc-skip-member", skip_inherited_routing)
