# The core's GoogleTest binary, under ASan and UBSan. GTEST_FILTER picks tests.
# BITS=32 builds it for i386, where long, size_t and time_t are narrow.
OUT = $(ROOT)/build/unit$(BITS)
SOURCES = $(wildcard $(ROOT)/src/core/*/*.cpp $(ROOT)/test/unit/*.cpp)
OBJECTS = $(SOURCES:$(ROOT)/%.cpp=$(OUT)/%.o)
FLAGS = -std=c++20 -O1 -g1 -Wall -Wextra -Wno-missing-field-initializers $(if $(CI),-Werror) \
	-fsanitize=address,undefined -fno-sanitize-recover=all
LIBS = -lgtest -lgtest_main -lcrypto -lcjson

# Debian has no 32-bit GoogleTest, OpenSSL or cJSON for a 64-bit system, but has GoogleTest's source.
ifeq ($(BITS),32)
GTEST = /usr/src/googletest/googletest
FLAGS += -m32 -fno-sanitize=address
SOURCES := $(shell grep -L -e '<openssl/' -e 'pg/lease/json.h' $(SOURCES))
OBJECTS += $(OUT)/gtest/gtest-all.o $(OUT)/gtest/gtest_main.o
LIBS =
endif

$(OUT)/unit: $(OBJECTS)
	$(CXX) $(FLAGS) -o $@ $^ $(LIBS) -pthread

$(OUT)/gtest/%.o: $(GTEST)/src/%.cc
	@mkdir -p $(@D)
	$(CXX) -m32 -I$(GTEST) -c -o $@ $<

$(OUT)/%.o: $(ROOT)/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) -MMD -MP -I$(ROOT)/src -c -o $@ $<

run: $(OUT)/unit
	$< --gtest_brief=1

.PHONY: run
-include $(OBJECTS:.o=.d)
