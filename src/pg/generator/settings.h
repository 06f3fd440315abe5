// The generator's settings.
#pragma once

namespace snowflake {

struct Settings {
    int max_wait_ms;
    int max_lead_ms;
    int spread;
};

extern Settings settings;

void generator_settings_init();

}  // namespace snowflake
