# The library snowflake_lease: the lease worker and the stores' clients.
# The Makefile includes this after PGXS. hiredis, libcurl and cJSON are used where pkg-config finds
# them, and ZooKeeper's client where the compiler does. WITH_HIREDIS=no, WITH_CURL=no, WITH_CJSON=no
# and WITH_ZOOKEEPER=no leave them out. etcd and DynamoDB need both libcurl and cJSON.

PKG_CONFIG ?= pkg-config
lease_has = $(shell $(PKG_CONFIG) --exists '$(1)' 2>/dev/null && echo yes || echo no)
WITH_HIREDIS ?= $(call lease_has,hiredis)
WITH_CURL ?= $(call lease_has,libcurl >= 7.66)
WITH_CJSON ?= $(call lease_has,libcjson >= 1.7.13)
WITH_ZOOKEEPER ?= $(if $(filter /%,$(shell $(CC) -print-file-name=libzookeeper_st.so)),yes,no)
LEASE_ZOOKEEPER := $(if $(filter yes,$(WITH_ZOOKEEPER)),-lzookeeper_st)

LEASE_PACKAGES := $(if $(filter yes,$(WITH_HIREDIS)),hiredis) \
	$(if $(filter yes-yes,$(WITH_CURL)-$(WITH_CJSON)),libcurl libcjson)
lease_flags = $(if $(strip $(LEASE_PACKAGES)),$(shell $(PKG_CONFIG) $(1) $(LEASE_PACKAGES)))
# hiredis names its own folder, and is included from the one above.
LEASE_CXXFLAGS := $(patsubst %/hiredis,%,$(call lease_flags,--cflags)) \
	$(if $(filter hiredis,$(LEASE_PACKAGES)),,-DSNOWFLAKE_WITHOUT_HIREDIS) \
	$(if $(filter libcurl,$(LEASE_PACKAGES)),,-DSNOWFLAKE_WITHOUT_HTTP) \
	$(if $(LEASE_ZOOKEEPER),,-DSNOWFLAKE_WITHOUT_ZOOKEEPER)
# Before the server's own -L flags, which could lead to another version than the headers'.
LEASE_LIBS := $(call lease_flags,--libs) $(LDFLAGS) $(LDFLAGS_SL) -L$(libdir) \
	$(LEASE_ZOOKEEPER) -lpq -lssl -lcrypto -pthread

LEASE_FLAGS := $(LEASE_CXXFLAGS) $(call lease_flags,--libs)

LEASE_CORE_OBJS := $(filter $(OBJDIR)/core/lease/% $(OBJDIR)/core/text/iso_time.o,$(OBJS))

$(LEASE_OBJS): GLUE_CXXFLAGS += $(LEASE_CXXFLAGS)
$(LEASE_OBJS): $(OBJDIR)/pg/lease/flags

# Rebuild when a client library comes or goes.
$(OBJDIR)/pg/lease/flags: FORCE
	@mkdir -p $(@D)
	@echo $(LEASE_FLAGS) | cmp -s - $@ || echo $(LEASE_FLAGS) >$@

$(LEASE_LIB): $(LEASE_OBJS) $(LEASE_CORE_OBJS)
$(LEASE_LIB): LINK_WITH = $(LEASE_LIBS)
