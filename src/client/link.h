#include "client/link/link.h"
