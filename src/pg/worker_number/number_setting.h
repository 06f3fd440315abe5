// snowflake.worker_id and snowflake.datacenter_id can be set in the file, for a database, a role or
// a connection. When PostgreSQL refuses such a value it only warns, and goes on with the next in
// its order of settings, which may be another server's number. So we note where the refused value
// came from, and generate nothing while the one in force comes from lower down.
#pragma once

#include "pg/base/problem.h"

namespace snowflake {

class NumberSetting {
public:
    explicit constexpr NumberSetting(const char* name) : name_(name) {}

    // `on_assign` must call assigned().
    void define(const char* description, int& value, GucIntAssignHook on_assign);
    void assigned();

    // A preloaded library is told nothing of a database's or role's value that was refused. Call
    // this as a connection starts, before anyone can have corrected that value.
    void check_stored_values();

    // Call this after RESET of one setting, or of all if `name` is null.
    void was_reset(const char* name);

    Problem problem();

private:
    const char* name_;
    const config_generic* record_ = nullptr;
    GucSource refused_from_ = PGC_S_DEFAULT;  // of a value that RESET would have gone back to
    bool refused_set_ = false;                // a SET was refused
};

}  // namespace snowflake
