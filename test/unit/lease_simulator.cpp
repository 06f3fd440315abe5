#include "lease_simulator.h"

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "core/generator/generator.h"
#include "core/generator/mark.h"

namespace snowflake::lease_simulator {
namespace {

constexpr int64_t kStartMs = 1'800'000'000'000;
constexpr int64_t kTimeoutMs = 300;
constexpr size_t kLargestCopiedReply = 100;

using Records = std::vector<LeaseRecord>;

// The times of the IDs that one run of a server issued between a claim and its end.
struct Tenure {
    int32_t number;
    int64_t first_ms;
    int64_t last_ms;
    int64_t run;
};

class Fleet;

struct Server {
    Fleet* fleet = nullptr;
    std::unique_ptr<GeneratorState> state;
    std::optional<LeaseClient> client;  // none while the server is down
    int64_t run = 0;                    // unique in the fleet
    int64_t turn = 0;                   // a wake-up or reply for an earlier turn is stale
    int64_t clock_offset_ms = 0;
    int64_t max_lead_ms = 0;
    int64_t paused_until_ms = 0;
    int64_t cut_off_until_ms = 0;
    int tenure = -1;
    NodeName name;
};

class Fleet {
public:
    explicit Fleet(const Scenario& scenario)
        : scenario_(scenario), random_(scenario.seed), servers_(scenario.servers) {}

    Tally run() {
        for (Server& server : servers_) {
            server.fleet = this;
            server.name =
                NodeName::of(std::to_string((&server - servers_.data()) % scenario_.names));
            server.clock_offset_ms = below(scenario_.skew_ms);
            start(server);
            keep_issuing(server);
            if (scenario_.fault_every_ms > 0) keep_faulting(server);
        }
        if (scenario_.loss_every_ms > 0) keep_losing();
        advance_to(scenario_.duration_ms);

        calm_ = true;
        for (Server& server : servers_) server.clock_offset_ms = scenario_.skew_ms;
        advance_to(now_ms_ + (scenario_.fault_every_ms > 0 ? 5 : 0) * scenario_.ttl_ms);
        for (Server& server : servers_) tally_.ready_after_calm += issue(server, 0) ? 1 : 0;
        check_tenures();
        return tally_;
    }

private:
    int64_t below(int64_t limit) {
        return limit > 0 ? static_cast<int64_t>(random_() >> 1U) % limit : 0;
    }
    bool chance(int percent) { return !calm_ && below(100) < percent; }
    bool sabotaged(Sabotage how) const { return scenario_.sabotage == how; }
    LeaseTime time_on(const Server& server) const {
        return {kStartMs + now_ms_ + server.clock_offset_ms, now_ms_};
    }

    void after(int64_t delay_ms, std::function<void()> action) {
        events_.emplace(now_ms_ + delay_ms, std::move(action));
    }

    void advance_to(int64_t end_ms) {
        while (!events_.empty() && events_.begin()->first <= end_ms) {
            const auto event = events_.extract(events_.begin());
            now_ms_ = event.key();
            event.mapped()();
        }
        now_ms_ = end_ms;
    }

    // Runs on the server when it is not paused, unless it has moved on by then.
    void resume(Server& server, int64_t turn, int64_t delay_ms, std::function<void()> action) {
        after(delay_ms, [this, &server, turn, action = std::move(action)] {
            if (server.turn != turn) return;
            if (now_ms_ >= server.paused_until_ms) return action();
            resume(server, turn, server.paused_until_ms - now_ms_, action);
        });
    }

    // A server's life. It starts with no durable mark, so that only the lease protects it.

    void start(Server& server) {
        server.state = std::make_unique<GeneratorState>();
        adopt_mark(*server.state, 0, 0);
        confirm_mark(*server.state, 0, 0, kMaxMarkMs);
        server.run = ++runs_;
        server.tenure = -1;
        server.max_lead_ms = chance(50) ? scenario_.ttl_ms : 0;
        const uint64_t token =
            sabotaged(Sabotage::clones_share_a_token) ? hash_text(server.name.view()) : random_();
        server.client.emplace(config_of(server, 0), token, LeaseGate{&server, open, close});
        act(server);
    }

    LeaseConfig config_of(const Server& server, int32_t first) const {
        return {{first, scenario_.numbers - 1}, scenario_.ttl_ms, server.name, scenario_.trust};
    }

    void stop(Server& server) {
        server.client.reset();
        resume(server, ++server.turn, below(scenario_.ttl_ms), [this, &server] { start(server); });
    }

    static void open(void* context, int32_t number, int64_t from_ms, int64_t until_ms) {
        Server& server = *static_cast<Server*>(context);
        Fleet& fleet = *server.fleet;
        ++(server.state->lease.open ? fleet.tally_.renewals : fleet.tally_.claims);
        if (!server.state->lease.open && ++fleet.ever_ready_ == fleet.scenario_.servers) {
            fleet.tally_.all_ready_ms = fleet.now_ms_;
        }
        open_lease(*server.state, number,
                   fleet.sabotaged(Sabotage::span_ignores_from) ? 0 : from_ms,
                   fleet.sabotaged(Sabotage::span_ignores_until) ? kMaxMarkMs : until_ms);
        fleet.issue(server, 0);
    }

    static int64_t close(void* context) {
        Server& server = *static_cast<Server*>(context);
        Fleet& fleet = *server.fleet;
        fleet.issue(server,
                    fleet.below(server.max_lead_ms));  // a backend gets in at the last moment
        const int64_t until_ms = close_lease(*server.state);
        server.tenure = -1;
        return fleet.sabotaged(Sabotage::release_at_the_clock) ? fleet.time_on(server).wall_ms
                                                               : until_ms;
    }

    // Issues one ID, `lead_ms` ahead of the clock as at the end of a burst.
    bool issue(Server& server, int64_t lead_ms) {
        if (!server.client) return false;
        const int64_t wall_ms = time_on(server).wall_ms;
        server.state->marks.find(0)->floor_ms = lead_ms > 0 ? wall_ms + lead_ms : 0;
        const Request request{
            .layout = kDefaultLayout, .leased = true, .max_lead_ms = server.max_lead_ms};
        Patience patience;
        const Step result =
            step(*server.state, request, {wall_ms * 1000, now_ms_ * 1000}, patience);
        if (result.outcome != Outcome::kIssued) return false;

        const int64_t time_ms = kDefaultLayout.time_ms(result.ids.first);
        const int32_t number = kDefaultLayout.field(result.ids.first, kWorker);
        if (server.tenure < 0 || tenures_[server.tenure].number != number) {
            server.tenure = static_cast<int>(tenures_.size());
            tenures_.push_back({number, time_ms, time_ms, server.run});
        }
        tenures_[server.tenure].last_ms = time_ms;
        tally_.ids++;
        return true;
    }

    // Backends go on while the lease worker is paused.
    void keep_issuing(Server& server) {
        after(1 + below(scenario_.ttl_ms / 2), [this, &server] {
            issue(server, chance(20) ? below(server.max_lead_ms) : 0);
            keep_issuing(server);
        });
    }

    void act(Server& server) {
        if (!server.client) return;
        const int64_t turn = ++server.turn;
        const LeaseRequest request = server.client->next(time_on(server));
        if (request.kind == LeaseRequest::Kind::done) return stop(server);
        if (request.kind == LeaseRequest::Kind::sleep) {
            return resume(server, turn, request.sleep_ms, [this, &server] { act(server); });
        }
        resume(server, turn, kTimeoutMs, [this, &server] {
            if (server.client) server.client->on_failure(time_on(server));
            act(server);
        });
        if (now_ms_ < server.cut_off_until_ms || chance(scenario_.lost_percent)) return;
        const bool late = chance(scenario_.lost_percent);
        after(1 + below(late ? 3 * scenario_.ttl_ms : 20),
              [this, &server, turn, request] { serve(server, turn, request); });
    }

    // The store.

    bool swap(const LeaseRequest& request) {
        const int32_t key = request.desired.key;
        const auto at = std::partition_point(records_.begin(), records_.end(),
                                             [&](const LeaseRecord& r) { return r.key < key; });
        const bool present = at != records_.end() && at->key == key;
        const bool matches = present ? request.expected == *at : !request.expected;
        if (!matches && !sabotaged(Sabotage::swap_never_compares)) return false;
        const LeaseRecord stored = parse_record(key, format_record(request.desired).view());
        revision_++;
        if (present) {
            *at = stored;
        } else {
            records_.insert(at, stored);
        }
        return true;
    }

    void serve(Server& server, int64_t turn, const LeaseRequest& request) {
        const bool scan = request.kind == LeaseRequest::Kind::scan;
        ++(scan ? tally_.scans : tally_.swaps);
        const bool stored = !scan && swap(request);
        if (server.turn != turn || chance(scenario_.lost_percent)) return;
        if (stored && scenario_.unread_percent > 0 && chance(scenario_.unread_percent))
            return resume(server, turn, below(20), [this, &server] { deliver_stored(server); });
        const StoreView whole{NodeName::of(std::to_string(incarnation_)), records_, revision_};
        if (scan && records_.size() > kLargestCopiedReply) {  // too slow to copy, so not delayed
            if (now_ms_ >= server.paused_until_ms) deliver(server, whole);
            return;
        }
        Records reply = scan ? records_ : Records{};
        for (const int32_t key : {kGuardKey, request.desired.key}) {
            const LeaseRecord* found = scan ? nullptr : whole.find(key);
            if (found != nullptr && (reply.empty() || reply.back().key != key))
                reply.push_back(*found);
        }
        resume(server, turn, below(20), [this, &server, whole, reply = std::move(reply)] {
            deliver(server, {whole.incarnation, reply, whole.revision});
        });
    }

    void deliver(Server& server, const StoreView& view) {
        if (server.client) server.client->on_reply(view, time_on(server));
        resume(server, ++server.turn, below(3), [this, &server] { act(server); });
    }

    void deliver_stored(Server& server) {
        LeaseTime now = time_on(server);
        if (sabotaged(Sabotage::late_renewal_needs_no_guard)) now.wall_ms = 0;
        if (server.client && !server.client->on_stored(now))
            server.client->on_failure(time_on(server));
        resume(server, ++server.turn, below(3), [this, &server] { act(server); });
    }

    // Faults.

    void keep_faulting(Server& server) {
        after(1 + below(2 * scenario_.fault_every_ms), [this, &server] {
            if (calm_) return;
            if (server.client) fault(server, *server.client);
            keep_faulting(server);
        });
    }

    void fault(Server& server, LeaseClient& client) {
        const int64_t end_ms = now_ms_ + below(2 * scenario_.ttl_ms);
        const int64_t kind = below(6);
        if (kind == 0) server.paused_until_ms = end_ms;
        if (kind == 1) server.cut_off_until_ms = end_ms;
        if (kind == 2) server.clock_offset_ms = below(scenario_.skew_ms);
        if (kind == 3) stop(server);
        if (kind < 4 || now_ms_ < server.paused_until_ms) return;
        // A shutdown, or two reloads that take its number out of the range and put it back.
        // Each abandons the request that is under way.
        if (kind == 4) {
            client.resign();
        } else {
            client.configure(config_of(server, scenario_.numbers / 2));
            client.configure(config_of(server, 0));
        }
        act(server);
    }

    void keep_losing() {
        after(1 + below(scenario_.loss_every_ms), [this] {
            const Records snapshot = scenario_.wipe_unnoticed || chance(30) ? Records{} : records_;
            after(below(scenario_.loss_every_ms), [this, snapshot, revision = revision_] {
                if (calm_) return;
                records_ = snapshot;
                revision_ = revision;
                tally_.losses++;
                if (scenario_.wipe_unnoticed) return;
                if (!sabotaged(Sabotage::incarnation_never_changes)) incarnation_++;
                keep_losing();
            });
        });
    }

    void check_tenures() {
        std::sort(tenures_.begin(), tenures_.end(), [](const Tenure& a, const Tenure& b) {
            return std::pair(a.number, a.first_ms) < std::pair(b.number, b.first_ms);
        });
        const Tenure* furthest = nullptr;
        for (const Tenure& tenure : tenures_) {
            const bool same_number = furthest != nullptr && furthest->number == tenure.number;
            if (same_number && furthest->run != tenure.run) {
                tally_.handovers++;
                if (tenure.first_ms <= furthest->last_ms) {
                    tally_.violation = "number " + std::to_string(tenure.number) +
                                       " was shared at " +
                                       std::to_string(tenure.first_ms - kStartMs) + " ms";
                }
            }
            if (!same_number || tenure.last_ms > furthest->last_ms) furthest = &tenure;
        }
    }

    const Scenario scenario_;
    std::mt19937_64 random_;
    std::vector<Server> servers_;
    std::multimap<int64_t, std::function<void()>> events_;
    int64_t now_ms_ = 0;
    int64_t runs_ = 0;
    int ever_ready_ = 0;
    bool calm_ = false;
    Records records_;
    int64_t incarnation_ = 0;
    uint64_t revision_ = 0;
    std::vector<Tenure> tenures_;
    Tally tally_;
};

}  // namespace

Tally simulate(const Scenario& scenario) {
    return Fleet(scenario).run();
}

}  // namespace snowflake::lease_simulator
