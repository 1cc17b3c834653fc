#include "client/errors/failed_row.h"
