// How a server's numbers fill the datacenter and worker fields.
#pragma once

#include <optional>

#include "core/layout/layout.h"

namespace snowflake {

inline constexpr int32_t kUnset = -1;
inline constexpr int32_t kWorkersPerDatacenter = 32;  // where a layout has no datacenter field

struct NodeNumbers {
    int32_t worker = kUnset;
    int32_t datacenter = kUnset;  // when unset, `worker` fills both fields together
};

// How many worker numbers fit in a layout, beside a datacenter number or without one.
constexpr int64_t worker_capacity(const Layout& layout, bool with_datacenter) {
    if (!with_datacenter) return layout.capacity(kWorker) * layout.capacity(kDatacenter);
    if (layout.has(kDatacenter)) return layout.capacity(kWorker);
    return std::min<int64_t>(kWorkersPerDatacenter, layout.capacity(kWorker));
}

constexpr int64_t datacenter_capacity(const Layout& layout) {
    return worker_capacity(layout, false) / worker_capacity(layout, true);
}

// The bits that a node sets in each of its IDs; none if a number does not fit.
constexpr std::optional<int64_t> node_bits(const Layout& layout, const NodeNumbers& node) {
    const bool with_datacenter = node.datacenter != kUnset;
    const int64_t workers = worker_capacity(layout, with_datacenter);
    if (node.worker < 0 || node.worker >= workers) return std::nullopt;
    if (node.datacenter >= datacenter_capacity(layout)) return std::nullopt;
    const int64_t number = node.worker + (with_datacenter ? node.datacenter * workers : 0);
    return (number & (layout.capacity(kWorker) - 1)) << layout.shift[kWorker] |
           (number >> layout.bits[kWorker]) << layout.shift[kDatacenter];
}

constexpr int64_t node_mask(const Layout& layout) {
    return (layout.capacity(kWorker) - 1) << layout.shift[kWorker] |
           (layout.capacity(kDatacenter) - 1) << layout.shift[kDatacenter];
}

// The reverse of node_bits(), with the datacenter and the worker as one number.
constexpr int32_t node_number(const Layout& layout, int64_t bits) {
    return static_cast<int32_t>(layout.field(bits, kWorker) | layout.field(bits, kDatacenter)
                                                                  << layout.bits[kWorker]);
}

// A Citus node's number: the setting, or 0, plus its group. One that overflows is too large for the
// generator, and not another node's.
constexpr int32_t number_in_group(int32_t setting, int32_t group) {
    const int64_t sum = int64_t{setting == kUnset ? 0 : setting} + group;
    return static_cast<int32_t>(std::min<int64_t>(sum, INT32_MAX));
}

}  // namespace snowflake
