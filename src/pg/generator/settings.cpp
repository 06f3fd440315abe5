#include "pg/generator/settings.h"

#include <climits>

#include "pg/base/setting.h"
#include "pg/base/watched_setting.h"
#include "pg/generator/generate.h"

namespace snowflake {
namespace {

constexpr int kHourMs = 3'600'000;

Watched watched_lead{.name = "snowflake.max_lead", .default_is_safe = true};

void on_change(int, void*) {
    forget_windows();
}

void on_lead_change(int, void*) {
    watched_lead.assignments++;
    forget_windows();
}

void define(const char* name, const char* description, int& value, int least, int most,
            GucContext context, int flags = 0, GucIntAssignHook assign = on_change) {
    DefineCustomIntVariable(new_setting(name), description, nullptr, &value, value, least, most,
                            context, flags | kDefinableInParallel, nullptr, assign, nullptr);
}

}  // namespace

Settings settings = {.max_wait_ms = 5000, .max_lead_ms = 0, .spread = 1};

void generator_settings_init() {
    watched_lead.before_defining();
    define("snowflake.max_wait", "Longest wait for a clock that is behind.", settings.max_wait_ms,
           0, INT_MAX, PGC_SUSET, GUC_UNIT_MS);
    define(watched_lead.name, "How far an ID's time may run ahead of the clock.",
           settings.max_lead_ms, 0, kHourMs, PGC_SIGHUP, GUC_UNIT_MS, on_lead_change);
    define("snowflake.spread", "Each tick's sequence starts at a value rotating below this.",
           settings.spread, 1, INT_MAX, PGC_SUSET);
}

}  // namespace snowflake
