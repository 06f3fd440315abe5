#pragma once

#include "pg/migrate/owner.h"

namespace snowflake {

// Runs `action`, which executes `statement`. If that is an ALTER TABLE that changes columns' types,
// the rows are converted here instead, and stay visible to the snapshots that could see them.
void keep_versions(const char* statement, Action action);

}  // namespace snowflake
