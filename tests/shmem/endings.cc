#include "endings.c" // NOLINT(bugprone-suspicious-include)
