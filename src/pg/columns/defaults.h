#pragma once

#include <optional>

#include "core/layout/layout.h"
#include "pg/base/compat.h"

namespace snowflake {

struct DefaultLayout {
    std::optional<Layout> layout;  // none if the default generates no IDs, or hides how
    bool lasting = true;           // false if another try might find more
};

// One of a table's stored expressions as the planner would fold it; null if that fails.
Node* folded_as_owner(Oid table, Node* expression);

// The layout in which a default of one of `table`'s columns generates IDs. Nothing of the default
// runs with the caller's rights or search_path.
DefaultLayout layout_of_default(Oid table, Node* default_value);

}  // namespace snowflake
