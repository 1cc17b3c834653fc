#include "client/errors/compile_log.h"
