#pragma once

namespace snowflake {

// Installs the hooks that check new indexes, constraints, views and the like for a forgotten
// layout.
void definitions_init();

}  // namespace snowflake
