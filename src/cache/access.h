#include "pool/leasing/privileges.h"
