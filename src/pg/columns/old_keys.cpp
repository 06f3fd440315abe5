#include "pg/columns/old_keys.h"

namespace snowflake {

const OldKeys* old_keys_of(Oid, AttrNumber) {
    return nullptr;
}

}  // namespace snowflake
