// Host names to numeric addresses, without the risk of hanging in the resolver.
#pragma once

#include <cstddef>

#include "pg/lease/driver.h"

namespace snowflake {

struct AddressList {
    static constexpr size_t kMost = 8;
    char addresses[kMost][64];
    size_t count;
};

// Resolves exchange.host, or fails the exchange. A socket's path gives one empty address.
bool resolve_host(Exchange& exchange, AddressList& list);

}  // namespace snowflake
