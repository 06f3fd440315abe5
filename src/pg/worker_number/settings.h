// The settings that give the worker number, or say where it comes from.
#pragma once

#include "core/generator/node.h"
#include "core/lease/text.h"
#include "pg/base/problem.h"
#include "pg/worker_number/lease_host.h"

namespace snowflake {

enum class WorkerSource : uint8_t { fixed, ordinal, env, address, lease, citus };

// `on_change` is called whenever a setting may have changed the worker number.
void worker_settings_init(void (*on_change)());

// snowflake.worker_id and snowflake.datacenter_id.
NodeNumbers configured_numbers();

// Set while a value that decides the worker number was refused, and another stands in for it.
Problem refused_setting();

// Call this after RESET of one setting, or of all if `name` is null.
void settings_were_reset(const char* name);

WorkerSource worker_source();
const char* worker_source_name(WorkerSource source);
NumberRange lease_range();

// All but the effect of snowflake.worker_id and snowflake.datacenter_id on the range.
LeaseSetup lease_setup();

}  // namespace snowflake
