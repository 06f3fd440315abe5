// Until the library loads, its server-wide settings are unchecked text that a typo can spoil, and
// any role's connection option can hide. PostgreSQL then only warns, and uses the default, which
// for some settings would mean generating under another server's number.
#pragma once

#include "pg/base/problem.h"

namespace snowflake {

struct Watched {
    const char* name;
    bool default_is_safe = false;
    bool present = false;  // it had a value before it was defined
    int assignments = 0;   // counted by its assign hook; the first is of the default
    Watched* next = nullptr;

    void before_defining();
    bool dropped() const { return present && assignments < 2; }
};

// Once all are defined, brings back the configuration file's value of any that was dropped.
void recover_dropped_settings();

// Set while one whose default is not safe stays dropped.
Problem dropped_setting();

}  // namespace snowflake
