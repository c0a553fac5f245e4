"""The hub's defaults, and the names that it looks for."""

DEFAULT_BRANCH_NAME = "master"
DEFAULT_CACHE_DIR = "~/.cache"
DEFAULT_GIT_HOST = "github.com"
DEFAULT_PROTOCOL = "HTTPS"
ENV_MGE_HOME = "MGE_HOME"
ENV_XDG_CACHE_HOME = "XDG_CACHE_HOME"
HTTP_READ_TIMEOUT = 120
HUBCONF = "hubconf.py"
HUBDEPENDENCY = "dependencies"
