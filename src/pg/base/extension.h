// Where the extension's objects are in the current database.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// The schema of the public routines, or InvalidOid if the extension is not installed.
Oid extension_schema();

// The schema _snowflake, or InvalidOid if the extension has none, as before the update from 0.1.0.
Oid internal_schema();

// Whether the catalog is new enough to have this routine in that schema.
bool has_internal_function(const char* name);

// The extension, ours or another, must be installed.
Oid extension_owner(const char* name);

// `catalog` is the one that lists the object, such as RelationRelationId.
bool is_in_extension(Oid catalog, Oid object);

[[noreturn]] void ask_for_update();

}  // namespace snowflake

// A function that only a released script declares. Its name must stay in the library that the
// script gives, or pg_upgrade would fail on a database that has not been updated.
#define RETIRED_FUNCTION(name)       \
    SNOWFLAKE_FUNCTION(name) {       \
        snowflake::ask_for_update(); \
    }
