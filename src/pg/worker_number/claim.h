// Makes sure that no other node of a Citus cluster uses this one's worker number, wherever that
// came from. core/generator/claims.h has the rule.
#pragma once

#include "core/generator/claims.h"
#include "core/generator/generator.h"
#include "pg/base/problem.h"

namespace snowflake {

// One call's use of a number. On a server that is in no cluster, it allows any.
class NumberClaim {
public:
    NumberClaim();

    // The next two need the generator's lock, which must be held from one to the other.
    bool allows(const Request& request, const Clock& now);
    void note(const Request& request, const Step& step, const Clock& now);

    // Asks the other nodes, when allows() has said no. `has_generated` is whether this database
    // has ever issued an ID here.
    Problem obtain(const Request& request, bool has_generated);

private:
    bool in_cluster_ = false;
    bool knows_nodes_ = false;
    bool asks_again_ = false;
    int32_t group_ = 0;
    ClaimKey key_;
    Claim* claim_ = nullptr;
};

}  // namespace snowflake
