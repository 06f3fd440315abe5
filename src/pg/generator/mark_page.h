// The mark as it is stored. It is the first of these that exists:
//
//   the copy    Bytes after the last column of the sequence's tuple. Every statement, and WAL
//               replay, passes on the whole tuple and changes only its columns. So none can move
//               the copy, whether or not its connection has loaded this library.
//   the spare   See spare_mark.h. It serves after pg_upgrade, which makes the sequence anew.
//   last_value  Any role can move it, but it is all that 0.1.0 wrote.
//
// Storing a mark writes all three.
#pragma once

#include <cstdint>

#include "pg/base/server.h"

namespace snowflake {

int64_t stored_mark(Relation sequence);

// Whether anything has set last_value. Until then it is the sequence's START.
bool is_called(Relation sequence);

enum class MarkDirection : uint8_t { kUpOnly, kEitherWay };

// Stores and flushes a mark, and returns the one that was there. setval() would need the caller's
// rights, take a transaction ID, keep its lock until commit, and could lower a mark that another
// backend has just raised.
int64_t store_mark(Relation sequence, int64_t mark_ms, MarkDirection direction);

}  // namespace snowflake
