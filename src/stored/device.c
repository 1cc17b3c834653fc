#include "postgres.h"

#include "stored/device.h"

bool plan_must_be_exact;
