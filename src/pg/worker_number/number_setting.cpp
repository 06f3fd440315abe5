#include <climits>

#include "core/generator/node.h"

#include "pg/worker_number/number_setting.h"

#include "pg/base/setting.h"

namespace snowflake {
namespace {

bool is_number(const char* text) {
    int number = 0;
    return text != nullptr && parse_int(text, &number, 0, nullptr) && number >= kUnset;
}

// Whether a SET that ran before the library loaded, and may yet be in force, is to be refused.
bool is_bad_set(const char* text, GucSource source) {
    return source == PGC_S_SESSION && !is_number(text);
}

// Until a setting is defined, the server keeps its values as text, in a placeholder.
bool holds_bad_set(const config_string& placeholder) {
    for (const GucStack* outer = placeholder.gen.stack; outer != nullptr; outer = outer->prev) {
        const char* masked = outer->masked.val.stringval;
        if (is_bad_set(outer->prior.val.stringval, outer->source) ||
            (outer->state == GUC_SET_LOCAL && masked != nullptr && !is_number(masked))) {
            return true;
        }
    }
    return is_bad_set(*placeholder.variable, placeholder.gen.source);
}

// Whether ALTER DATABASE or ALTER ROLE has stored something other than a number.
bool stores_bad_value(Relation stored, Oid database, Oid role, const char* name) {
    ScanKeyData keys[2];
    ScanKeyInit(&keys[0], Anum_pg_db_role_setting_setdatabase, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(database));
    ScanKeyInit(&keys[1], Anum_pg_db_role_setting_setrole, BTEqualStrategyNumber, F_OIDEQ,
                ObjectIdGetDatum(role));
    SysScanDesc scan =
        systable_beginscan(stored, DbRoleSettingDatidRolidIndexId, true, nullptr, 2, keys);
    HeapTuple row = systable_getnext(scan);
    bool absent = true;
    const Datum array = row == nullptr ? 0
                                       : heap_getattr(row, Anum_pg_db_role_setting_setconfig,
                                                      RelationGetDescr(stored), &absent);
    Datum* entries = nullptr;
    int count = 0;
    if (!absent) {
        deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &entries,
                          nullptr, &count);
    }
    bool bad = false;
    for (int i = 0; i < count; ++i) {
        char* entry_name = nullptr;
        char* value = nullptr;
        ParseLongOption(TextDatumGetCString(entries[i]), &entry_name, &value);
        bad = bad || (pg_strcasecmp(entry_name, name) == 0 && !is_number(value));
    }
    systable_endscan(scan);
    return bad;
}

const char* origin(GucSource source) {
    if (source == PGC_S_CLIENT) return "in this connection's options";
    if (source >= PGC_S_GLOBAL) return "with ALTER DATABASE or ALTER ROLE";
    return "for the whole server";
}

}  // namespace

void NumberSetting::define(const char* description, int& value, GucIntAssignHook on_assign) {
    const auto* placeholder = reinterpret_cast<const config_string*>(find_setting(name_));
    const config_generic wanted = placeholder != nullptr ? placeholder->gen : config_generic{};
    refused_set_ = placeholder != nullptr && holds_bad_set(*placeholder);
    DefineCustomIntVariable(new_setting(name_), description, nullptr, &value, value, kUnset,
                            INT_MAX, PGC_SUSET, kDefinableInParallel, nullptr, on_assign, nullptr);
    record_ = find_setting(name_);
    if (record_->reset_source < wanted.reset_source) refused_from_ = wanted.reset_source;
    // The SET of a login that may set nothing is just ignored. A superuser's, under SET ROLE, may
    // have overwritten one that counted.
    if (record_->source < wanted.source && wanted.source == PGC_S_SESSION) {
        const bool lost_to_parallel_query = kDefinableInParallel == 0 && IsInParallelMode();
        refused_set_ = refused_set_ || lost_to_parallel_query || superuser_arg(GetSessionUserId());
    }
}

void NumberSetting::assigned() {
    // The postmaster's values all come from the file, so that has been corrected.
    if (!IsUnderPostmaster && record_ != nullptr) refused_from_ = PGC_S_DEFAULT;
}

void NumberSetting::check_stored_values() {
    const Oid role = GetSessionUserId();
    const struct {
        GucSource source;
        Oid database;
        Oid role;
    } places[] = {{PGC_S_GLOBAL, InvalidOid, InvalidOid},
                  {PGC_S_DATABASE, MyDatabaseId, InvalidOid},
                  {PGC_S_USER, InvalidOid, role},
                  {PGC_S_DATABASE_USER, MyDatabaseId, role}};
    Relation stored = table_open(DbRoleSettingRelationId, AccessShareLock);
    for (const auto& place : places) {
        if (place.source > record_->reset_source &&
            stores_bad_value(stored, place.database, place.role, name_)) {
            refused_from_ = place.source;
        }
    }
    table_close(stored, AccessShareLock);
}

void NumberSetting::was_reset(const char* name) {
    if (name == nullptr || pg_strcasecmp(name, name_) == 0) refused_set_ = false;
}

Problem NumberSetting::problem() {
    if (record_->reset_source >= refused_from_) refused_from_ = PGC_S_DEFAULT;
    if (record_->source >= (refused_set_ ? PGC_S_SESSION : refused_from_)) return {};
    return {ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            psprintf("the value of %s was refused", name_),
            psprintf("The value given %s is not a number, or this role may not set it.",
                     refused_set_ ? "with SET" : origin(refused_from_)),
            refused_set_                    ? "SET it again, or RESET it."
            : refused_from_ >= PGC_S_GLOBAL ? "Correct or remove that value, and reconnect."
                                            : "Correct that value (-1 is none), and reload."};
}

}  // namespace snowflake
