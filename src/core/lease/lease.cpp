#include "core/lease/lease.h"

#include "core/lease/choice.h"

#include <algorithm>

namespace snowflake {
namespace {

constexpr int64_t kRenewalsPerTtl = 3;
constexpr int64_t kLongestPauseMs = 1000;
constexpr int64_t kLongestBackOffMs = 8000;
constexpr int kMostDoublings = 3;
constexpr int kMostConflicts = 4;  // each widens the choice of numbers eightfold

std::optional<LeaseRecord> copy_of(const LeaseRecord* record) {
    return record != nullptr ? std::optional(*record) : std::nullopt;
}

LeaseRequest request_of(LeaseRequest::Kind kind, int64_t sleep_ms = 0) {
    LeaseRequest request;
    request.kind = kind;
    request.sleep_ms = sleep_ms;
    return request;
}

}  // namespace

const LeaseRecord* StoreView::find(int32_t key) const {
    const auto found = std::partition_point(records.begin(), records.end(),
                                            [&](const LeaseRecord& r) { return r.key < key; });
    return found != records.end() && found->key == key ? &*found : nullptr;
}

LeaseClient::LeaseClient(const LeaseConfig& config, uint64_t token, LeaseGate gate)
    : config_(config), gate_(gate), token_(token), random_state_(token) {}

void LeaseClient::configure(const LeaseConfig& config) {
    config_ = config;
    resigned_ = false;
    claim_.reset();
    obstacle_ = {};
    failures_ = 0;
    resume_steady_ms_ = INT64_MIN;
    renew_steady_ms_ = INT64_MIN;
    if (lease_ && !config.range.contains(lease_->key)) let_go();
}

void LeaseClient::resign() {
    resigned_ = true;
    claim_.reset();
    resume_steady_ms_ = INT64_MIN;
    if (lease_) let_go();
}

LeaseRequest LeaseClient::next(LeaseTime now) {
    if (resigned_ && !release_until_ms_) return request_of(LeaseRequest::Kind::done);
    if (now.steady_ms < resume_steady_ms_)
        return request_of(LeaseRequest::Kind::sleep, resume_steady_ms_ - now.steady_ms);
    // A span claimed while the clock was far ahead is of no use once the clock is corrected.
    if (lease_ && lease_->from_ms > now.wall_ms + config_.ttl_ms) let_go();
    if (release_until_ms_ && stored_) {
        LeaseRecord released = *stored_;
        released.state = RecordState::released;
        // Not below from_ms, which stands for every earlier holder's IDs.
        released.until_ms = std::clamp(*release_until_ms_, released.from_ms, released.until_ms);
        return ask(Purpose::release, stored_, released);
    }
    if (guard_due_) return ask_to_guard(now);
    if (lease_) return ask_to_renew(now);
    if (claim_) {
        const LeaseRequest claim = *claim_;
        claim_.reset();
        return ask(Purpose::claim, claim.expected, claim.desired);
    }
    purpose_ = Purpose::scan;
    return request_of(LeaseRequest::Kind::scan);
}

LeaseRequest LeaseClient::ask(Purpose purpose, const std::optional<LeaseRecord>& expected,
                              LeaseRecord desired) {
    desired.token = token_;
    desired.serial = ++serial_;
    purpose_ = purpose;
    desired_ = desired;
    return {.kind = LeaseRequest::Kind::swap, .expected = expected, .desired = desired};
}

LeaseRequest LeaseClient::ask_to_renew(LeaseTime now) {
    LeaseRecord renewed = lease_.value_or(LeaseRecord{});
    // Either clock can call for it: the wall clock may have stepped, in either direction.
    const int64_t renew_wall_ms =
        renewed.until_ms - config_.ttl_ms + config_.ttl_ms / kRenewalsPerTtl;
    if (now.steady_ms < renew_steady_ms_ && now.wall_ms < renew_wall_ms)
        return request_of(LeaseRequest::Kind::sleep,
                          std::min({renew_steady_ms_ - now.steady_ms, renew_wall_ms - now.wall_ms,
                                    kLongestPauseMs}));
    renewed.until_ms = std::max(renewed.until_ms, now.wall_ms + config_.ttl_ms);
    renewed.name = config_.name;
    return ask(Purpose::renew, stored_, renewed);
}

// A write that expects no guard could arrive late, after a deletion, with its time long past.
// So it only lays down a draft, and the guard that counts is one that replaced something.
LeaseRequest LeaseClient::ask_to_guard(LeaseTime now) {
    const bool is_new = !guard_known_ && config_.trust != StoreTrust::none;
    LeaseRecord guard;
    guard.key = kGuardKey;
    guard.state = guard_ ? RecordState::held : RecordState::released;
    guard.until_ms = is_new ? 0 : now.wall_ms + settle_ms();
    if (guard_sound_) guard.until_ms = floor_ms(now);  // only its time was wrong
    guard.name = incarnation_;
    return ask(Purpose::guard, guard_, guard);
}

void LeaseClient::on_reply(const StoreView& view, LeaseTime now) {
    if (purpose_ != Purpose::scan) failures_ = 0;  // a full store still answers scans
    const bool same_guard = observe_store(view, now);
    // The store may have lost a successor's claim, unless it is too early for there to be one.
    // Our own record stays as it is, and is claimed again once the store has settled.
    if (!same_guard && lease_ && now.wall_ms >= lease_->until_ms &&
        config_.trust != StoreTrust::all) {
        let_go();
        release_until_ms_.reset();
    }
    switch (purpose_) {
        case Purpose::scan:
            return after_scan(view, now);
        case Purpose::claim:
            return after_claim(view, same_guard, now);
        case Purpose::renew:
            return after_renewal(view, now);
        case Purpose::release:
            return after_release(view);
        case Purpose::guard:
            if (guard_due_) pause(10, now);  // servers that disagree about the store must not spin
    }
}

// No guard could take the number from a holder whose lease still runs, so that one need not see it.
bool LeaseClient::on_stored(LeaseTime now) {
    if (purpose_ == Purpose::renew && lease_ && now.wall_ms < lease_->until_ms) {
        hold(desired_, now);
    } else if (purpose_ == Purpose::release) {
        stored_ = desired_;
        release_until_ms_.reset();
    } else {
        return false;
    }
    failures_ = 0;
    return true;
}

// Each failure doubles the pause, to spare a sick store. A running lease comes first: the pauses
// shrink again as its end nears, so that a store which is back in time is asked in time.
void LeaseClient::on_failure(LeaseTime now) {
    const int64_t first_ms = std::min(config_.ttl_ms / 10, kLongestPauseMs);
    int64_t pause_ms =
        std::min({first_ms << failures_, config_.ttl_ms / kRenewalsPerTtl, kLongestBackOffMs});
    failures_ = std::min(failures_ + 1, kMostDoublings);
    if (lease_ && now.wall_ms < lease_->until_ms)
        pause_ms = std::min(pause_ms, std::max((lease_->until_ms - now.wall_ms) / 2, first_ms / 2));
    pause_up_to(pause_ms, now);
}

// Returns whether the store has been one sound incarnation since the previous reply.
bool LeaseClient::observe_store(const StoreView& view, LeaseTime now) {
    const bool went_back = view.incarnation == incarnation_ && view.revision < revision_;
    revision_ = view.revision;
    const bool same_guard = observe_guard(view, now);
    if (!went_back) return same_guard;
    // Whatever guard it shows may date from before the loss.
    guard_due_ = guard_due_ || guard_sound_;
    guard_sound_ = false;
    return false;
}

bool LeaseClient::observe_guard(const StoreView& view, LeaseTime now) {
    const std::optional<LeaseRecord> guard = copy_of(view.find(kGuardKey));
    if (guard && guard == guard_ && view.incarnation == incarnation_) return guard_sound_;
    const bool in_force = guard && guard->state == RecordState::held;
    const bool calls_store_new = guard && guard->until_ms == 0;
    // To call the store new, where we have known another guard, was ignorance.
    guard_sound_ =
        in_force && guard->name == view.incarnation && !(calls_store_new && guard_known_);
    guard_due_ = !guard_sound_ && !(guard && guard->state == RecordState::unreadable);
    guard_known_ = guard_known_ || in_force || (guard && !calls_store_new);
    guard_ = guard;
    incarnation_ = view.incarnation;
    guard_seen_steady_ms_ = now.steady_ms;
    return false;
}

// Our own record shows a loss. Others must hear of it, unless the guard already holds them back.
void LeaseClient::distrust_store(int64_t lease_until_ms) {
    if (guard_sound_ && guard_ && guard_->until_ms < lease_until_ms) {
        guard_sound_ = false;
        guard_due_ = true;
    }
}

int64_t LeaseClient::settle_ms() const {
    return config_.ttl_ms + skew_allowance_ms(config_.ttl_ms);
}

// The ID time below which forgotten leases may lie. Any server's reckoning of it will do, so a
// guard written by a clock far ahead delays the others no longer than their own wait.
int64_t LeaseClient::floor_ms(LeaseTime now) const {
    if (config_.trust == StoreTrust::all || !guard_) return 0;
    const int64_t seen_wall_ms = now.wall_ms - (now.steady_ms - guard_seen_steady_ms_);
    return std::clamp<int64_t>(seen_wall_ms + settle_ms(), 0, guard_->until_ms);
}

void LeaseClient::after_scan(const StoreView& view, LeaseTime now) {
    obstacle_ = {};
    if (guard_due_ || resigned_) return;
    if (!guard_sound_) {
        obstacle_.kind = LeaseObstacle::Kind::unreadable_guard;
        return pause(kLongestPauseMs, now);
    }
    if (const int64_t wait_ms = floor_ms(now) - now.wall_ms; wait_ms > 0) {
        obstacle_.kind = LeaseObstacle::Kind::settling;
        obstacle_.wait_ms = wait_ms;
        resume_steady_ms_ = now.steady_ms + std::min(wait_ms, kLongestPauseMs);
        return;
    }
    // We have waited out a guard that a wrong clock dated far ahead. Later servers need not.
    guard_due_ =
        config_.trust != StoreTrust::all && guard_ && guard_->until_ms > now.wall_ms + settle_ms();
    if (guard_due_) return;
    const uint64_t scatter = random() % (uint64_t{1} << (3 * conflicts_));
    const NumberChoice choice = choose_number(view, config_, token_, now.wall_ms, scatter);
    if (choice.number) return plan_claim(*choice.number, view.find(*choice.number), now);
    obstacle_ = {.kind = LeaseObstacle::Kind::range_full,
                 .wait_ms = choice.wait_ms,
                 .record = copy_of(choice.soonest).value_or(LeaseRecord{})};
    pause(std::min(choice.wait_ms, config_.ttl_ms / 5), now);
}

void LeaseClient::plan_claim(int32_t number, const LeaseRecord* old, LeaseTime now) {
    LeaseRequest claim;
    claim.expected = copy_of(old);
    LeaseRecord& record = claim.desired;
    record.key = number;
    record.state = RecordState::held;
    record.name = config_.name;
    record.from_ms = floor_ms(now);
    record.until_ms = now.wall_ms + config_.ttl_ms;
    if (old != nullptr) {
        // Only this server has issued in a span that carries its token, so it may go on in it.
        const bool ours = old->token == token_ && old->state == RecordState::held;
        record.from_ms = std::max(record.from_ms, ours ? old->from_ms : old->until_ms);
        record.until_ms = std::max(record.until_ms, old->until_ms);
    }
    claim_ = claim;
}

void LeaseClient::after_claim(const StoreView& view, bool same_guard, LeaseTime now) {
    if (copy_of(view.find(desired_.key)) != desired_) {
        conflicts_ = std::min(conflicts_ + 1, kMostConflicts);
        return pause(int64_t{4} << conflicts_, now);
    }
    conflicts_ = 0;
    if (same_guard)  // otherwise the scan spoke of another incarnation
        hold(desired_, now);
}

void LeaseClient::after_renewal(const StoreView& view, LeaseTime now) {
    if (!lease_) return;
    const LeaseRecord lease = *lease_;
    stored_ = copy_of(view.find(lease.key));
    if (stored_ == desired_) return hold(desired_, now);

    const bool readable = stored_ && stored_->state != RecordState::unreadable;
    const bool ours = readable && stored_->token == token_ && stored_->state == RecordState::held;
    if (ours && stored_->serial >= lease.serial)
        return;  // a renewal of ours whose reply was lost: the next one builds on it
    const bool succeeded = readable && !ours && stored_->from_ms >= lease.until_ms;
    if (!succeeded) distrust_store(lease.until_ms);
    const bool overlaps = stored_ && !ours && (!readable || stored_->until_ms > lease.from_ms);
    if (overlaps || now.wall_ms >= lease.until_ms) {
        let_go();
        release_until_ms_.reset();
    }
    // Otherwise the store forgot a lease that is still running, and the next renewal restores it.
}

void LeaseClient::after_release(const StoreView& view) {
    stored_ = copy_of(view.find(desired_.key));
    // Once more if a renewal of ours got in first.
    if (!stored_ || stored_->state != RecordState::held || stored_->token != token_)
        release_until_ms_.reset();
}

void LeaseClient::hold(const LeaseRecord& record, LeaseTime now) {
    lease_ = record;
    stored_ = record;
    obstacle_ = {};
    renew_steady_ms_ = now.steady_ms + config_.ttl_ms / kRenewalsPerTtl;
    gate_.open(gate_.context, record.key, record.from_ms, record.until_ms);
}

// The gate closes first: only then is the last issued ID known.
void LeaseClient::let_go() {
    const int64_t until_ms = gate_.close(gate_.context);
    lease_.reset();
    if (stored_ && stored_->token == token_ && stored_->state == RecordState::held)
        release_until_ms_ = until_ms;
}

void LeaseClient::pause(int64_t duration_ms, LeaseTime now) {
    pause_up_to(std::min(duration_ms, kLongestPauseMs), now);
}

// For at least half of the time, and at random so that a fleet does not retry in step.
void LeaseClient::pause_up_to(int64_t longest_ms, LeaseTime now) {
    const auto span_ms = static_cast<uint64_t>(std::max<int64_t>(longest_ms, 2));
    resume_steady_ms_ = now.steady_ms + static_cast<int64_t>(span_ms - random() % (span_ms / 2));
}

uint64_t LeaseClient::random() {
    random_state_ = random_state_ * 6364136223846793005U + 1442695040888963407U;
    return random_state_ >> 33U;
}

}  // namespace snowflake
