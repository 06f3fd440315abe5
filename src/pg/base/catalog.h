// The OIDs of the extension's functions, by which calls of them are known in a query's tree.
#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// The types that a decoded time can be compared with.
inline constexpr Oid kTimeTypes[] = {TIMESTAMPTZOID, TIMESTAMPOID, DATEOID};
inline constexpr int kTimeTypeCount = lengthof(kTimeTypes);

// A function that is not found is InvalidOid.
struct Catalog {
    Oid schema;
    Oid layout_type;
    Oid nextval[3];    // by the number of arguments
    Oid timestamp[2];  // without and with a layout, as are the next two
    Oid min_id[2];
    Oid max_id[2];
    Oid worker;  // without a layout, as are the next three
    Oid sequence;
    Oid parts;
    Oid json;
    Oid compose;  // its layout is an optional argument, as is that of nextvals
    Oid nextvals;
    Oid lower_bound[kTimeTypeCount];
    Oid upper_bound[kTimeTypeCount];
    Oid first_id;
    Oid last_id;
    Oid is_exact;
    Oid recheck;
    Oid member_filter;
    Oid layout_parts;  // with a layout, as is the next
    Oid layout_json;
    Oid key_time;
    Oid key_json;
    Oid key_or_null;
    Oid either;
    Oid key_bound;
    Oid bound_time;
    Oid is_settled;
    Oid is_filter_settled;
    Oid time_family;  // the B-tree operator family of the time types
};

// Brings catalog() up to date.
void load_catalog();
bool catalog_was_loaded();

// All zero until load_catalog() has run.
const Catalog& catalog();

// Whether a function turns a time into the ID at which a filter starts or stops.
bool is_bound_function(Oid function);

}  // namespace snowflake
