// A growing array, which may pass a gigabyte.
#pragma once

#include <algorithm>
#include <cstdint>

#include "pg/base/server.h"

namespace snowflake {

template <typename Item>
class ListOf {
public:
    Item* begin() const { return items_; }
    Item* end() const { return items_ + size_; }
    Item& back() const { return end()[-1]; }
    size_t size() const { return size_; }

    // Every call must pass the same `memory`.
    void add(MemoryContext memory, const Item& item) {
        if (size_ == room_) {
            const size_t room = std::max<size_t>(16, 2 * room_);
            const size_t bytes = mul_size(room, sizeof item);
            items_ = static_cast<Item*>(items_ == nullptr ? MemoryContextAllocHuge(memory, bytes)
                                                          : repalloc_huge(items_, bytes));
            room_ = room;
        }
        items_[size_++] = item;
    }

    void cut_at(const Item* end) { size_ = end - items_; }
    void clear() { size_ = 0; }

    void sort() {
        if (!std::is_sorted(begin(), end())) std::sort(begin(), end());
    }

    // The list must be sorted.
    bool contains(const Item& item) const { return std::binary_search(begin(), end(), item); }

private:
    Item* items_ = nullptr;
    size_t size_ = 0;
    size_t room_ = 0;
};

using IdList = ListOf<int64_t>;

}  // namespace snowflake
