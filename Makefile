# make && make install   build and install for the server that PG_CONFIG names
# make demo | test       see it run, or test it, on a throwaway server
# docs/development.md lists the other targets.

PG_CONFIG ?= pg_config
export PG_CONFIG
ROOT := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))
EXTVERSION := $(shell sh $(ROOT)/scripts/version)

# These install what they need, so they must start on a machine that has no PGXS yet.
TASKS = demo cluster-demo test test-slow test-all test-citus test-timescale test-packages unit unit32 \
	regress lint bench torture fuzz valgrind dist deb portable

ifneq ($(filter-out $(TASKS),$(or $(MAKECMDGOALS),all)),)

PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PostgreSQL's server headers are missing: install postgresql-server-dev-<version>, or set PG_CONFIG)
endif

MAJOR := $(shell $(PG_CONFIG) --version | sed 's/^[^0-9]*\([0-9]*\).*/\1/')
ifeq ($(filter 14 15 16 17 18,$(MAJOR)),)
$(error snowflake supports PostgreSQL 14 to 18, but $(PG_CONFIG) is of PostgreSQL $(MAJOR). Set PG_CONFIG to another server's)
endif

# An object folder for each build of the server, so that a change of PG_CONFIG never links stale code.
# A build elsewhere names it differently, or VPATH would find the source tree's objects.
ELSEWHERE := $(filter-out $(CURDIR),$(abspath $(ROOT)))
OBJDIR := build/$(if $(ELSEWHERE),vpath,obj)$(MAJOR)-$(firstword $(shell $(PG_CONFIG) --version --configure | cksum))
SOURCES := $(patsubst $(ROOT)/src/%,%,$(sort $(wildcard \
	$(ROOT)/src/core/*/*.cpp $(ROOT)/src/pg/*.cpp $(ROOT)/src/pg/*/*.cpp $(ROOT)/src/pg/*/*/*.cpp)))
SQL_PARTS := $(addprefix $(ROOT)/src/sql/,header.sql $(shell grep -o '^[a-z][^ ]*' $(ROOT)/src/sql/parts.txt))
RELEASED := $(patsubst snowflake--%.sql,%,$(notdir $(wildcard $(ROOT)/src/sql/released/*.sql)))
UPDATES := $(patsubst %,snowflake--%--$(EXTVERSION).sql,$(RELEASED))

EXTENSION = snowflake
MODULE_big = snowflake
ALL_OBJS = $(SOURCES:%.cpp=$(OBJDIR)/%.o)
MIGRATE_OBJS = $(filter $(OBJDIR)/pg/migrate/%,$(ALL_OBJS))
LEASE_OBJS = $(filter $(OBJDIR)/pg/lease/%,$(ALL_OBJS))
OBJS = $(filter-out $(MIGRATE_OBJS) $(LEASE_OBJS),$(ALL_OBJS))
DATA_built = snowflake--$(EXTVERSION).sql $(UPDATES)
DATA = $(RELEASED:%=src/sql/released/snowflake--%.sql)
SCRIPTS_built = $(OBJDIR)/snowflake-migrate
REGRESS = $(basename $(notdir $(sort $(wildcard $(ROOT)/sql/*.sql))))
REGRESS_OPTS = --load-extension=snowflake
SHLIB_LINK = -lcrypto
# Libraries that only some connections need, and that the others do not pay to load.
MIGRATE_LIB = snowflake_migrate$(DLSUFFIX)
LEASE_LIB = snowflake_lease$(DLSUFFIX)
EXTRA_CLEAN = build $(MIGRATE_LIB) $(LEASE_LIB)

ifneq ($(ELSEWHERE),)
VPATH = $(ROOT)
endif

# The bitcode step would compile without our C++ flags.
override with_llvm = no
include $(PGXS)

# A connection that loads the library pays for each page touched. The start files' three optional
# symbols alone would send the loader through every library of the server.
ifeq ($(PORTNAME),linux)
LEAN_LINK = -Wl,--version-script=$(ROOT)/src/exports.map -Wl,-Bsymbolic-functions -nostartfiles
$(shlib): SHLIB_LINK += $(LEAN_LINK)
$(shlib) $(MIGRATE_LIB): $(ROOT)/src/exports.map
endif

# PGXS names the compilers that built the server, which this machine may not have.
ifeq ($(shell command -v $(firstword $(CC))),)
CC = cc
CXX = c++
override CFLAGS = -O2 -g
override CXXFLAGS = -O2 -g -fno-strict-aliasing -fwrapv
endif

# The core gets no path to the server's headers, so including one there fails the build.
CORE_CXXFLAGS = $(CXXFLAGS) -std=c++20 -fno-exceptions -fno-rtti -fno-threadsafe-statics \
	-fno-semantic-interposition -fno-plt -fPIC -Wall -Wextra -Wno-missing-field-initializers \
	$(if $(CI),-Werror) -MMD -MP -I$(ROOT)/src
GLUE_CXXFLAGS = $(CORE_CXXFLAGS) -Wno-unused-parameter -isystem $(includedir_server) \
	$(filter -D%,$(CPPFLAGS)) $(patsubst -I%,-idirafter %,$(filter -I/%,$(CPPFLAGS))) \
	-idirafter $(includedir) -idirafter $(ROOT)/src/pg/base/fallback

$(OBJDIR)/core/%.o: $(ROOT)/src/core/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(CORE_CXXFLAGS) -c -o $@ $<

$(OBJDIR)/%.o: $(ROOT)/src/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(GLUE_CXXFLAGS) -c -o $@ $<

-include $(wildcard $(OBJDIR)/*/*.d $(OBJDIR)/*/*/*.d $(OBJDIR)/*/*/*/*.d)

# Relink when the list of objects changes: another server version, or a removed file.
$(shlib): build/objects
build/objects: FORCE
	@mkdir -p $(@D)
	@echo $(ALL_OBJS) | cmp -s - $@ || echo $(ALL_OBJS) >$@

all: $(MIGRATE_LIB) $(LEASE_LIB)
$(MIGRATE_LIB): $(MIGRATE_OBJS) $(OBJDIR)/pg/base/extension.o $(OBJDIR)/pg/base/citus.o
$(MIGRATE_LIB): LINK_WITH = $(LDFLAGS) $(LDFLAGS_SL) $(LEAN_LINK)
$(MIGRATE_LIB) $(LEASE_LIB): build/objects
	$(CC) $(CFLAGS) $(if $(filter darwin,$(PORTNAME)),-bundle -bundle_loader $(bindir)/postgres,-shared) \
		-o $@ $(filter %.o,$^) $(LINK_WITH)

snowflake--$(EXTVERSION).sql: FORCE
	@cat $(SQL_PARTS) | cmp -s - $@ || cat $(SQL_PARTS) >$@

$(SCRIPTS_built): $(ROOT)/bin/snowflake-migrate $(ROOT)/snowflake.control
	@mkdir -p $(@D)
	sed 's/^version= .*/version=$(EXTVERSION)/' $< >$@

$(UPDATES): snowflake--%--$(EXTVERSION).sql: FORCE
	@mkdir -p build
	@sh $(ROOT)/scripts/update-script $* >build/$@.new
	@cmp -s build/$@.new $@ || cp build/$@.new $@

# Every installing and removing step waits for this check, also under make -j.
installdirs installdirs-lib install-lib uninstall uninstall-lib: check-ours
check-ours:
	@control='$(DESTDIR)$(datadir)/extension/snowflake.control'; \
	if [ -e "$$control" ] && ! grep -q '^# Project: snowflake-ids' "$$control"; then \
		echo "$$control belongs to another extension named snowflake (pgEdge ships one)." >&2; \
		echo "Remove that one first; docs/migration-details.md says how to keep its IDs." >&2; \
		exit 1; \
	fi

install: install-migrate install-lease
install-migrate install-lease: install-%: snowflake_%$(DLSUFFIX) check-ours
	$(MKDIR_P) '$(DESTDIR)$(pkglibdir)'
	$(INSTALL_SHLIB) $< '$(DESTDIR)$(pkglibdir)/$(<F)'

# PGXS would look for the script under its build folder's name.
uninstall: uninstall-extras
uninstall-extras: check-ours
	rm -f '$(DESTDIR)$(bindir)/snowflake-migrate' \
		$(patsubst %,'$(DESTDIR)$(pkglibdir)/%',$(MIGRATE_LIB) $(LEASE_LIB))

installcheck: export PGOPTIONS += -c snowflake.worker_id=1

include $(ROOT)/src/pg/lease/build.mk

.PHONY: check-ours install-migrate install-lease uninstall-extras FORCE
endif

.PHONY: $(TASKS)

demo cluster-demo:
	@$(ROOT)/scripts/packages $@
	@$(ROOT)/scripts/with-postgres $(ROOT)/scripts/$@

test test-slow test-all lint fuzz dist deb:
	@$(ROOT)/scripts/packages $@
	@$(ROOT)/scripts/$@

test-citus: OTHER = citus
test-timescale: OTHER = timescaledb
test-citus test-timescale:
	@$(ROOT)/scripts/packages $@
	@$(ROOT)/scripts/test-with $(OTHER)

portable:
	@mkdir -p build
	@sh $(ROOT)/scripts/portable >build/snowflake-portable.sql
	@echo build/snowflake-portable.sql

unit unit32:
	@$(ROOT)/scripts/packages $@
	@$(MAKE) -s -j2 -f $(ROOT)/test/unit/build.mk ROOT=$(ROOT) BITS=$(@:unit%=%) run

regress: PYTHON_ARGS = pytest -q $(ROOT)/test/cluster/test_regress.py
test-packages: PYTHON_ARGS = pytest -q $(ROOT)/test/packages
bench: PYTHON_ARGS = bench $(BENCH)
torture: PYTHON_ARGS = torture $(TORTURE)
valgrind: PYTHON_ARGS = memcheck
regress test-packages bench torture valgrind:
	@$(ROOT)/scripts/packages $@
	@$(ROOT)/scripts/with-postgres /usr/bin/python3 -m $(PYTHON_ARGS)
