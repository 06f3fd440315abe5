// Fills a table's copy and keeps it in step. The invariant, for every snapshot:
//
//   If a live row's address is below next_page and is not in the log, then the copy holds that row,
//   converted, at the place recorded for the address. Up to `end`, it has no other live row.
//
// A round reads the log and the table under one snapshot, so it leaves the copy equal to the
// table's first pages as they were at that moment, with the versions that older snapshots see.
//
// A rollback does not undo its work on the copy. But what it did to a row up to `end` was true, and
// is done again; and the next round wipes the rows after `end`.
#include "pg/migrate/copy/round.h"

#include "pg/migrate/all_rows.h"
#include "pg/migrate/copy/change_log.h"
#include "pg/migrate/versions/transfer.h"

namespace snowflake {
namespace {

bool has_omitted = false;

struct Round {
    Copy* copy;
    VersionWriter* writer;
    VersionReader* reader;
    Conversion* conversion;
};

void record_place(void* context, ItemPointer origin, ItemPointer place, Fate fate) {
    auto* copy = static_cast<Copy*>(context);
    ItemPointerData noted = *place;
    if (fate == Fate::kLive)
        copy->header.rows++;
    else
        noted.ip_posid += Places::kPast;
    copy->places->set(origin, noted);
}

void note_removal(Copy* copy, const Version& version) {
    if (version.fate == Fate::kPast || version.fate == Fate::kGone)
        copy->header.newest_removal = later_xid(copy->header.newest_removal, version.xmax());
}

void add_version(const Round& round, const Version& version) {
    note_removal(round.copy, version);
    has_omitted |= carry_over(version, round.reader, round.conversion, round.writer) != nullptr;
}

// All logged rows go before any comes back, so that no unique index sees two live versions of one.
// The address of a past version is logged again only once another has taken it.
int64 remove_logged_rows(const Round& round) {
    Copy* copy = round.copy;
    LogReader log = LogReader::open(copy->log, copy->header.log_start);
    while (log.next(false)) {
        for (int i = 0; i < log.count; i++) {
            CHECK_FOR_INTERRUPTS();
            ItemPointerData place = copy->places->get(&log.rows[i]);
            if (!ItemPointerIsValid(&place)) continue;
            if (place.ip_posid < Places::kPast) {
                const Version& version = round.reader->read(&log.rows[i]);
                if (round.writer->follow(&place, version, round.reader)) continue;
                note_removal(copy, version);
                copy->header.rows--;
            }
            copy->places->set(&log.rows[i], {});
        }
        copy->places->flush();
    }
    log.close();
    return log.entries_read;
}

// Places are read and written in order of page, so all are read before the first is written.
void copy_logged_rows(const Round& round) {
    Copy* copy = round.copy;
    LogReader log = LogReader::open(copy->log, copy->header.log_start);
    while (log.next(true)) {
        int count = 0;
        for (int i = 0; i < log.count; i++) {
            if (ItemPointerGetBlockNumber(&log.rows[i]) >= copy->header.next_page) break;
            // An address that was used twice may have come up among the earlier entries.
            const ItemPointerData place = copy->places->get(&log.rows[i]);
            if (!ItemPointerIsValid(&place)) log.rows[count++] = log.rows[i];
        }
        copy->places->flush();
        for (int i = 0; i < count; i++) {
            CHECK_FOR_INTERRUPTS();
            const Version& version = round.reader->read(&log.rows[i]);
            if (version.fate == Fate::kGone)
                round.reader->leave_out(version);
            else if (version.fate != Fate::kAbsent)
                add_version(round, version);
        }
        round.writer->flush();
        copy->places->flush();
    }
    log.close();
}

// Rows on pages that are added later are in the log.
void copy_pages(const Round& round, int64 pages) {
    CopyHeader& header = round.copy->header;
    const BlockNumber first = header.next_page;
    if (first == CopyHeader::kComplete || pages <= 0) return;
    const bool is_last = pages >= static_cast<int64>(round.reader->pages) - first;
    const BlockNumber end = is_last ? round.reader->pages : first + static_cast<BlockNumber>(pages);
    round.copy->places->first_new_page = first;
    round.reader->scan(first, end, [&](const Version& version) { add_version(round, version); });
    round.writer->flush();
    round.copy->places->flush();
    header.next_page = is_last ? CopyHeader::kComplete : end;
}

}  // namespace

// Whatever a round that was rolled back had to do is still to do, so one with no work has nothing
// to wipe.
int64 run_round(Copy* copy, const char* query, int64 pages) {
    if (copy->header.next_page == CopyHeader::kComplete &&
        count_log_entries(copy->log, copy->header.log_start, 1) == 0)
        return 0;
    MemoryContext memory =
        AllocSetContextCreate(CurrentMemoryContext, "snowflake round", ALLOCSET_DEFAULT_SIZES);
    MemoryContext caller = MemoryContextSwitchTo(memory);
    Round round{copy, VersionWriter::resume(copy->rows, copy->header.end, record_place, copy)};
    round.reader =
        VersionReader::open(copy->source, GetActiveSnapshot(), round.writer->frozen_xid());
    round.conversion = Conversion::open(RelationGetRelid(copy->source),
                                        RelationGetDescr(copy->source), copy->rows);
    round.conversion->use_query(prepare_on_all_rows(query).query, copy->source);
    const int64 changes = remove_logged_rows(round);
    if (changes > 0) {
        copy_logged_rows(round);
        copy->header.log_start = next_log_start(copy->log, copy->header.log_start);
    }
    copy_pages(round, pages);
    copy->header.end = round.writer->end;
    round.conversion->close();
    round.reader->close();
    round.writer->close();
    MemoryContextSwitchTo(caller);
    MemoryContextDelete(memory);
    return changes;
}

bool copy_has_omitted() {
    return has_omitted;
}

}  // namespace snowflake

// With true, it also starts afresh: the caller is about to wait for older snapshots.
SNOWFLAKE_FUNCTION(snowflake_copy_has_omitted) {
    const bool has_omitted = snowflake::has_omitted;
    if (PG_GETARG_BOOL(0)) snowflake::has_omitted = false;
    PG_RETURN_BOOL(has_omitted);
}
