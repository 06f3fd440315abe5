#pragma once

#include "pg/base/compat.h"

namespace snowflake {

// Fails if a snapshot may see a version that `remover` removed, and that has been left out for
// `reason`. If that is this transaction, it is checked again at the commit.
void require_unseen(TransactionId remover, const char* reason);

}  // namespace snowflake
