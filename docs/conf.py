"""The site: sphinx-build -W -c docs . site"""

project = "bayesgs"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "index"
include_patterns = ["*.md", "docs/*.md", "models/*.md", "diagnostics/*.md"]
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
default_role = "code"
html_theme = "furo"
html_title = project
