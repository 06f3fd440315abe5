// Opens a table's copy, and tells whether it can be carried on. round.cpp fills it.
#include <initializer_list>

#include "pg/migrate/copy/copy_rows.h"

#include "pg/base/row.h"
#include "pg/migrate/copy/change_log.h"
#include "pg/migrate/locks.h"
#include "pg/migrate/copy/round.h"
#include "pg/migrate/versions/past_rows.h"

namespace snowflake {
namespace {

bool is_view(Relation source) {
    return source->rd_rel->relkind == RELKIND_MATVIEW;
}

LOCKTAG lock_tag(Oid relation) {
    LOCKTAG tag;
    SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
    return tag;
}

CopyFiles files_of(const Copy& copy) {
    return {copy.source->rd_rel->relfilenode, copy.rows->rd_rel->relfilenode,
            copy.log->rd_rel->relfilenode};
}

// Rows are read by the columns' names, so those read while two had swapped names are wrong. And an
// index is rebuilt when its function or collation has changed, which outdates the copy's too.
uint64 names_and_indexes(Relation source) {
    uint64 hash = 0;
    const auto add = [&hash](const void* bytes, int size) {
        hash = hash_bytes_extended(static_cast<const unsigned char*>(bytes), size, hash);
    };
    for (int i = 0; i < RelationGetNumberOfAttributes(source); i++) {
        const char* name = NameStr(TupleDescAttr(RelationGetDescr(source), i)->attname);
        add(name, static_cast<int>(strlen(name)));
    }
    const List* indexes = RelationGetIndexList(source);
    for (int i = 0; i < list_length(indexes); i++) {
        HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(list_nth_oid(indexes, i)));
        if (!HeapTupleIsValid(row)) continue;
        add(&reinterpret_cast<Form_pg_class>(GETSTRUCT(row))->relfilenode, sizeof(Oid));
        ReleaseSysCache(row);
    }
    return hash;
}

bool must_start_afresh(const Copy& copy) {
    return copy.header.files != files_of(copy) ||
           copy.header.names_and_indexes != names_and_indexes(copy.source);
}

// Pushes a copy of `snapshot`, which close_copy() pops. The lock on the copy keeps out other rounds
// and whatever would move its rows.
Copy open_copy(Oid source, Snapshot snapshot) {
    require_owner(source);
    Copy copy{table_open(source, AccessShareLock), open_work_table("copy", source, ExclusiveLock),
              open_work_table("log", source, RowExclusiveLock),
              Places::open(source, RowExclusiveLock)};
    PushCopiedSnapshot(snapshot);
    see_own_writes();
    return copy;
}

void close_copy(const Copy& copy) {
    copy.places->close();
    PopActiveSnapshot();
    table_close(copy.log, NoLock);
    table_close(copy.rows, NoLock);
    table_close(copy.source, NoLock);
}

// Reads the header, and tells whether every write since it was made has been logged. A materialized
// view takes no trigger, so its copy holds only while this session keeps refreshes out.
bool is_watched(Copy* copy) {
    if (!copy->places->read_header(&copy->header)) return false;
    if (copy->header.files.log != files_of(*copy).log) copy->header.log_start = 0;
    if (is_view(copy->source))
        return holds_lock(lock_tag(RelationGetRelid(copy->source)), ShareUpdateExclusiveLock);
    return TransactionIdIsValid(copy->header.trigger_version) &&
           copy->header.trigger_version == log_trigger_version(copy->source);
}

void start_afresh(Copy* copy) {
    const Oid source = RelationGetRelid(copy->source);
    copy->places->close();
    Relation places = open_work_table("places", source, AccessExclusiveLock);
    renew_storage(places);
    table_close(places, NoLock);
    copy->places = Places::open(source, NoLock);
    LockRelationOid(RelationGetRelid(copy->rows), AccessExclusiveLock);
    // Until this commits, only the present relfrozenxid keeps the commit log from being cut.
    const TransactionId oldest =
        later_xid(oldest_kept_xid(copy->source), copy->rows->rd_rel->relfrozenxid);
    renew_storage(copy->rows);
    admit_versions_since(copy->rows, oldest);
    see_own_writes();
    copy->header.files = files_of(*copy);
    copy->header.names_and_indexes = names_and_indexes(copy->source);
    copy->header.next_page = 0;
    copy->header.end = {};
    copy->header.newest_removal = InvalidTransactionId;
    copy->header.rows = 0;
}

// A round under an older snapshot would wipe the rows of the rounds since.
void require_latest_header(const Copy& copy) {
    CopyHeader latest{};
    PushActiveSnapshot(GetLatestSnapshot());
    copy.places->read_header(&latest);
    PopActiveSnapshot();
    if (memcmp(&latest.end, &copy.header.end, sizeof latest.end) != 0 ||
        latest.files != copy.header.files)
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("another session has worked on the copy of \"%s\"",
                       RelationGetRelationName(copy.source)));
}

// An index is built without the versions that no snapshot on this server can see.
void account_for_index_builds(const Copy& copy) {
    TransactionId dead = GetOldestNonRemovableTransactionId(copy.rows);
    TransactionIdRetreat(dead);
    if (TransactionIdPrecedes(copy.header.newest_removal, dead)) dead = copy.header.newest_removal;
    end_standby_snapshots(copy.source, dead);
}

int64 count_rows(Relation table) {
    TableScanDesc scan = table_beginscan(table, GetActiveSnapshot(), 0, nullptr);
    int64 rows = 0;
    while (heap_getnext(scan, ForwardScanDirection) != nullptr) rows++;
    table_endscan(scan);
    return rows;
}

}  // namespace

// The swap has dropped some indexes by now, so they are not compared.
bool copy_is_current(Relation source) {
    const Oid id = RelationGetRelid(source);
    if (!OidIsValid(find_work_table("places", id))) return false;
    Copy copy = open_copy(id, GetLatestSnapshot());
    const bool is_current = is_watched(&copy) && copy.header.files == files_of(copy) &&
                            copy.header.next_page == CopyHeader::kComplete &&
                            count_log_entries(copy.log, copy.header.log_start, 1) == 0;
    close_copy(copy);
    return is_current;
}

}  // namespace snowflake

using namespace snowflake;

// Starts to follow the writes to a table that has a new copy.
SNOWFLAKE_FUNCTION(snowflake_copy_watch) {
    PreventCommandIfReadOnly("copying a table");
    Copy copy = open_copy(PG_GETARG_OID(0), GetActiveSnapshot());
    if (RelationGetNumberOfBlocks(copy.rows) > 0 || copy.places->read_header(&copy.header))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("the copy of \"%s\" is not new", RelationGetRelationName(copy.source)));
    if (is_view(copy.source)) {
        hold_past_commit(RelationGetRelid(copy.source), ShareUpdateExclusiveLock);
    } else {
        start_logging(copy.source);
    }
    admit_versions_since(copy.rows, oldest_kept_xid(copy.source));
    copy.places->write_header({.files = files_of(copy),
                               .trigger_version = log_trigger_version(copy.source),
                               .design = static_cast<uint64>(PG_GETARG_INT64(1)),
                               .names_and_indexes = names_and_indexes(copy.source)});
    close_copy(copy);
    PG_RETURN_VOID();
}

// Lets go of a materialized view that snowflake_copy_watch() locked, which may be gone by now.
SNOWFLAKE_FUNCTION(snowflake_copy_release_view) {
    const LOCKTAG tag = lock_tag(PG_GETARG_OID(0));
    if (holds_lock(tag, ShareUpdateExclusiveLock))
        LockRelease(&tag, ShareUpdateExclusiveLock, true);
    PG_RETURN_VOID();
}

// (design, is_stale, pages_left, rows, backlog, log_start), or NULL if the table has no copy that
// can be carried on. The backlog is counted up to the second argument.
SNOWFLAKE_FUNCTION(snowflake_copy_status) {
    const Oid source = PG_GETARG_OID(0);
    for (const char* purpose : {"copy", "log", "places"})
        if (!OidIsValid(find_work_table(purpose, source))) PG_RETURN_NULL();
    Copy copy = open_copy(source, GetActiveSnapshot());
    if (!is_watched(&copy)) {
        close_copy(copy);
        PG_RETURN_NULL();
    }
    const bool is_stale = must_start_afresh(copy);
    const BlockNumber next = is_stale ? 0 : copy.header.next_page;
    const int64 left = static_cast<int64>(RelationGetNumberOfBlocks(copy.source)) - next;
    ItemPointerData log_start;
    ItemPointerSet(&log_start, copy.header.log_start, FirstOffsetNumber);
    Row status;
    status.add(UInt64GetDatum(copy.header.design))
        .add(BoolGetDatum(is_stale))
        .add_bigint(next == CopyHeader::kComplete ? 0 : Max(left, 1))
        .add_bigint(is_stale ? 0 : copy.header.rows)
        .add_bigint(count_log_entries(copy.log, copy.header.log_start, PG_GETARG_INT64(1)))
        .add(PointerGetDatum(&log_start));
    close_copy(copy);
    return status.finish(fcinfo);
}

// One round, under the calling statement's snapshot: applies the log, and copies up to `pages` more
// pages. `query` gives each row's ctid and converted values. With `recount`, the table's rows are
// counted too, which finds writes that fired no trigger. Returns the number of log entries.
SNOWFLAKE_FUNCTION(snowflake_copy_round) {
    PreventCommandIfReadOnly("copying a table");
    const char* query = text_to_cstring(PG_GETARG_TEXT_PP(1));
    Copy copy = open_copy(PG_GETARG_OID(0), GetActiveSnapshot());
    const char* name = pstrdup(RelationGetRelationName(copy.source));
    if (!is_watched(&copy))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("writes to \"%s\" have not all been logged", name),
                errhint("Call snowflake_migrate_online() again."));
    require_latest_header(copy);
    const CopyHeader before = copy.header;
    int64 changes = 0;
    const int settings = NewGUCNestLevel();
    set_config_option("search_path", text_to_cstring(PG_GETARG_TEXT_PP(4)), PGC_USERSET,
                      PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    as_owner(copy.rows->rd_rel->relowner, [&] {
        if (must_start_afresh(copy)) start_afresh(&copy);
        changes = run_round(&copy, query, PG_GETARG_INT64(2));
        if (memcmp(&before, &copy.header, sizeof before) != 0)
            copy.places->write_header(copy.header);
    });
    AtEOXact_GUC(false, settings);
    if (PG_GETARG_BOOL(3)) account_for_index_builds(copy);
    if (PG_GETARG_BOOL(3) && copy.header.next_page == CopyHeader::kComplete &&
        count_rows(copy.source) != copy.header.rows)
        ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                errmsg("\"%s\" and its copy have different numbers of rows", name),
                errdetail("Something writes to the table without firing its triggers."),
                errhint("Abort the migration, stop that writer, and start again."));
    close_copy(copy);
    PG_RETURN_INT64(changes);
}

// The past versions at the addresses that a table's log names, from the second argument on.
SNOWFLAKE_FUNCTION(snowflake_logged_past_rows) {
    const PastRows rows = PastRows::open(fcinfo);
    if (rows.reader == nullptr || PG_ARGISNULL(1)) {
        rows.close();
        return 0;
    }
    Relation table = open_work_table("log", RelationGetRelid(rows.reader->table), AccessShareLock);
    const auto* start = reinterpret_cast<ItemPointer>(PG_GETARG_POINTER(1));
    LogReader log = LogReader::open(table, ItemPointerGetBlockNumberNoCheck(start));
    while (log.next(false))
        for (int i = 0; i < log.count; i++) rows.add_if_past(rows.reader->read(&log.rows[i]));
    log.close();
    table_close(table, NoLock);
    rows.close();
    return 0;
}
