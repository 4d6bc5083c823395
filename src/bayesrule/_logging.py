"""The package's logger. Each choice of method and each fallback is logged at DEBUG level, with its reason."""

import logging

logger = logging.getLogger("bayesrule")
