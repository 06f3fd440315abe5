#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Whether a comparison with `time` has one outcome for all rows from before `older_than`.
inline bool is_settled(TimestampTz older_than, TimestampTz time) {
    return time >= older_than || TIMESTAMP_IS_NOBEGIN(time);
}

}  // namespace snowflake
