// A renumbering (import/renumbering.h), for the migrations, whose library cannot link to C++ names.
#pragma once

#include "pg/base/server.h"

namespace snowflake {

class IdSource {
public:
    static constexpr int kBatchRows = 1 << 17;

    // Turns the next rows' times, in microseconds since the layout's epoch, into their IDs, or into
    // -1 if the layout's past has too few.
    virtual void give_ids(int64_t* begin, int64_t* end) = 0;

protected:
    ~IdSource() = default;
};

// For `rows` rows of a table that the caller owns. A NULL worker is the server's own. It lasts as
// long as the current memory context.
extern "C" PGDLLEXPORT IdSource* snowflake_begin_renumbering(Oid table, Datum layout,
                                                             NullableDatum worker, int64_t rows,
                                                             bool is_trial);

}  // namespace snowflake
