// The layouts of columns. These read only the catalogs, so they lock no table and wait for none.
#pragma once

#include "core/layout/layout.h"
#include "pg/base/compat.h"

namespace snowflake {

// The layout in which a column's default generates IDs, or null. A partition's column that has no
// default goes by its parent's.
const Layout* generated_layout(Oid table, AttrNumber column);

struct HeldLayout {
    Layout layout;
    Oid table;  // of the column that generates the IDs
    AttrNumber column;
};

// The layout of a column's IDs: its default's, or else that of a column which it refers to or is
// inherited from, at any remove. Null if it is not known.
const HeldLayout* held_layout(Oid table, AttrNumber column);

// Whether the default layout would read other times from this one's IDs.
inline bool has_other_times(const Layout& layout) {
    return layout.epoch_ms != kDefaultLayout.epoch_ms || layout.tick_ms != kDefaultLayout.tick_ms ||
           layout.shift[kTime] != kDefaultLayout.shift[kTime];
}

// Some column of the database that generates IDs with other times, or null if there is none.
const HeldLayout* column_with_other_times();

}  // namespace snowflake
