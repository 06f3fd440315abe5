#include "pg/base/watched_setting.h"

namespace snowflake {
namespace {

Watched* first = nullptr;
bool recovered = false;

}  // namespace

void Watched::before_defining() {
    // An empty value is what RESET leaves, but it too can hide the file's.
    const char* value = GetConfigOption(name, true, false);
    present = value != nullptr;
    default_is_safe = default_is_safe || (present && value[0] == '\0');
    next = first;
    first = this;
}

void recover_dropped_settings() {
    if (recovered || IsInParallelMode()) return;
    recovered = true;
    if (!IsUnderPostmaster) return;
    for (const Watched* setting = first; setting != nullptr; setting = setting->next) {
        if (setting->dropped()) return ProcessConfigFile(PGC_SIGHUP);
    }
}

Problem dropped_setting() {
    recover_dropped_settings();  // if a parallel query loaded the library
    for (const Watched* setting = first; setting != nullptr; setting = setting->next) {
        if (!setting->dropped() || (recovered && setting->default_is_safe)) continue;
        return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                psprintf("the value of %s was refused", setting->name),
                "It is not valid, or it was set for a connection, role or database that may not.",
                "Set it in postgresql.conf or with ALTER SYSTEM, and reload."};
    }
    return {};
}

}  // namespace snowflake
