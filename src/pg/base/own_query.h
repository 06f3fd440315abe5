// Runs one of the extension's own queries on the way to an ID or a plan, with more rights than the
// caller has. It must name everything in full, and call only STABLE functions: a command of its own
// would end the caller's statement for an import.
#pragma once

#include <initializer_list>

#include "pg/base/compat.h"

namespace snowflake {

struct Argument {
    Oid type;
    Datum value;
};

// As the owner of `extension`, whom the other nodes of its cluster let in; as the caller if that is
// null. The rows are in SPI_tuptable, and the caller ends with SPI_finish().
void begin_own_query(const char* extension, const char* sql,
                     std::initializer_list<Argument> arguments);

// A column of one of those rows, counted from 1.
inline Datum own_value(uint64 row, int column, bool* is_null) {
    return SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column, is_null);
}

}  // namespace snowflake
