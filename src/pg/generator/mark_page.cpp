// Locking: the buffer's lock makes read-and-raise atomic.
#include <cstddef>

#include "core/generator/mark.h"

#include "pg/generator/mark_page.h"

#include "pg/base/compat.h"
#include "pg/generator/spare_mark.h"

namespace snowflake {
namespace {

constexpr int64_t kNoCopy = -1;

struct MarkTuple {
    alignas(MAXIMUM_ALIGNOF) char header[MAXALIGN(SizeofHeapTupleHeader)];
    FormData_pg_sequence_data columns;
    int64_t copy_ms = kNoCopy;  // absent until this library first stores a mark
};

MarkTuple read_tuple(Buffer buffer) {
    Page page = BufferGetPage(buffer);
    ItemId item = PageGetItemId(page, FirstOffsetNumber);
    MarkTuple tuple{};
    memcpy(&tuple, PageGetItem(page, item), std::min<size_t>(ItemIdGetLength(item), sizeof tuple));
    return tuple;
}

MarkTuple read_tuple(Relation sequence) {
    const Buffer buffer = ReadBuffer(sequence, 0);
    LockBuffer(buffer, BUFFER_LOCK_SHARE);
    const MarkTuple tuple = read_tuple(buffer);
    UnlockReleaseBuffer(buffer);
    return tuple;
}

// Writes the same WAL record as setval().
void write_tuple(Relation sequence, Buffer buffer, MarkTuple& tuple) {
    Page page = BufferGetPage(buffer);
    char* bytes = reinterpret_cast<char*>(&tuple);
    START_CRIT_SECTION();
    if (!PageIndexTupleOverwrite(page, FirstOffsetNumber, bytes, sizeof tuple)) {
        elog(PANIC, "could not store snowflake's mark");  // the page holds nothing else
    }
    MarkBufferDirty(buffer);
    if (RelationNeedsWAL(sequence)) {
        xl_seq_rec header{file_of(sequence)};
        XLogBeginInsert();
        XLogRegisterBuffer(0, buffer, REGBUF_WILL_INIT);
        XLogRegisterData(reinterpret_cast<char*>(&header), sizeof header);
        XLogRegisterData(bytes, sizeof tuple);
        const XLogRecPtr end = XLogInsert(RM_SEQ_ID, XLOG_SEQ_LOG);
        PageSetLSN(page, end);  // a macro that evaluates `end` twice
    }
    END_CRIT_SECTION();
}

}  // namespace

bool is_called(Relation sequence) {
    return read_tuple(sequence).columns.is_called;
}

int64_t stored_mark(Relation sequence) {
    const MarkTuple tuple = read_tuple(sequence);
    if (tuple.copy_ms != kNoCopy) return tuple.copy_ms;
    return std::clamp<int64_t>(read_spare_mark().value_or(tuple.columns.last_value), 0, kMaxMarkMs);
}

int64_t store_mark(Relation sequence, int64_t mark_ms, MarkDirection direction) {
    // This may wait for the spare, so it comes before the buffer's lock.
    const int64_t earlier_ms = stored_mark(sequence);
    const Buffer buffer = ReadBuffer(sequence, 0);
    LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
    MarkTuple tuple = read_tuple(buffer);
    const int64_t found_ms = tuple.copy_ms != kNoCopy ? tuple.copy_ms : earlier_ms;
    if (direction == MarkDirection::kUpOnly) mark_ms = std::max(mark_ms, found_ms);
    if (tuple.copy_ms != mark_ms || tuple.columns.last_value != mark_ms) {
        tuple.columns.last_value = tuple.copy_ms = mark_ms;
        tuple.columns.log_cnt = 0;
        tuple.columns.is_called = true;
        write_tuple(sequence, buffer, tuple);
    }
    // Flush even if we wrote nothing: the backend that did may not have flushed yet.
    const XLogRecPtr written = PageGetLSN(BufferGetPage(buffer));
    UnlockReleaseBuffer(buffer);
    XLogFlush(std::max(written, store_spare_mark(mark_ms, direction)));
    return found_ms;
}

}  // namespace snowflake
