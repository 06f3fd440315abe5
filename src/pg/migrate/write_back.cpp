// A background worker that sends a migration's files to the disk as they grow.
//
// Left alone, the kernel gathers them in memory and then writes gigabytes at once, as an index
// build does when it syncs its file. The application's commits wait behind that. The server has no
// hook in a sort or an index build, so another process watches the files that the migration has
// open.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pg/base/compat.h"
#include "pg/base/on_reset.h"

using namespace snowflake;

#ifdef __linux__

namespace {

constexpr long kRestMs = 20;

// A table's new page is written as zeroes, and again when it leaves a ring of 16 MB. So the end of
// a growing file waits. A temporary file is written once.
constexpr off_t kTableTail = 18 << 20;
constexpr off_t kTemporaryTail = 1 << 20;
constexpr time_t kGrowingSeconds = 1;
constexpr time_t kRecentSeconds = 10;

BackgroundWorkerHandle* running = nullptr;

bool is_temporary(int folder, const char* link) {
    char path[MAXPGPATH] = {};
    return readlinkat(folder, link, path, sizeof path - 1) > 0 &&
           strstr(path, PG_TEMP_FILE_PREFIX) != nullptr;
}

// It never waits for the writes. That would take their errors, which the server's own sync must
// see.
void write_back_file(int folder, const char* link) {
    struct stat about {};
    if (fstatat(folder, link, &about, 0) != 0 || !S_ISREG(about.st_mode)) return;
    const time_t age = time(nullptr) - about.st_mtime;
    if (about.st_size <= kTemporaryTail || age > kRecentSeconds) return;
    off_t end = about.st_size;
    if (age <= kGrowingSeconds) end -= is_temporary(folder, link) ? kTemporaryTail : kTableTail;
    if (end <= 0) return;
    const int file = openat(folder, link, O_RDONLY | O_NONBLOCK);
    if (file < 0) return;
    sync_file_range(file, 0, end, SYNC_FILE_RANGE_WRITE);
    close(file);
}

void write_back_process(int pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR* folder = opendir(path);
    if (folder == nullptr) return;
    while (const dirent* entry = readdir(folder)) write_back_file(dirfd(folder), entry->d_name);
    closedir(folder);
}

// Takes in the leader's parallel workers. Returns whether any of them is left. It needs no lock,
// since a wrong process would only have its files written sooner.
bool write_back_group(int leader) {
    bool is_alive = false;
    for (uint32 i = 0; i < ProcGlobal->allProcCount; i++) {
        const volatile PGPROC& process = ProcGlobal->allProcs[i];
        const PGPROC* its_leader = process.lockGroupLeader;
        if ((its_leader != nullptr ? its_leader->pid : process.pid) != leader) continue;
        write_back_process(process.pid);
        is_alive = true;
    }
    return is_alive;
}

void stop(void* argument) {
    TerminateBackgroundWorker(running);
    running = nullptr;
}

void start() {
    if (running != nullptr || !enableFsync || PortalContext == nullptr) return;
    BackgroundWorker worker{};
    worker.bgw_flags = BGWORKER_SHMEM_ACCESS;
    worker.bgw_start_time = BgWorkerStart_RecoveryFinished;
    worker.bgw_restart_time = BGW_NEVER_RESTART;
    worker.bgw_main_arg = Int32GetDatum(MyProcPid);
    strlcpy(worker.bgw_name, "snowflake write-back", sizeof worker.bgw_name);
    strlcpy(worker.bgw_library_name, "$libdir/snowflake_migrate", sizeof worker.bgw_library_name);
    strlcpy(worker.bgw_function_name, "snowflake_write_back_main", sizeof worker.bgw_function_name);
    MemoryContext caller = MemoryContextSwitchTo(PortalContext);
    if (RegisterDynamicBackgroundWorker(&worker, &running)) on_reset(PortalContext, stop);
    MemoryContextSwitchTo(caller);
}

}  // namespace

extern "C" PGDLLEXPORT void snowflake_write_back_main(Datum leader) {
    pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
    BackgroundWorkerUnblockSignals();
    while (!ShutdownRequestPending && write_back_group(DatumGetInt32(leader))) {
        WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, kRestMs,
                  PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
    }
}

#endif

// Has the worker run for the rest of the client's statement, if the server has a slot for it.
SNOWFLAKE_FUNCTION(snowflake_start_write_back) {
    if (!owns_relation(PG_GETARG_OID(0)))
        aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_TABLE, get_rel_name(PG_GETARG_OID(0)));
#ifdef __linux__
    start();
#endif
    PG_RETURN_VOID();
}
