/* Residency sets. A set owns its members, and lets one go only at the next commit. It has no lock,
 * and counts the calls that overlap. A resident set is unwired after a second in which there was
 * neither a submission nor a request for it. */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <utlist.h>

#include "tests/sim/metal/sim.h"

#define UNWIRE_AFTER_NS 1000000000

static Class SET;

struct member {
    id allocation;
    bool is_leaving;
    struct member *prev, *next;
};

struct set {
    struct object base;
    atomic_int callers;
    struct member *members;
    _Atomic int64_t committed_bytes;

    bool is_resident, is_wired;
    int64_t touched_ns;
    struct set *prev, *next;
};

/* Guards the kernel's side: the list of sets, and their last four fields. */
static pthread_mutex_t kernel_lock = PTHREAD_MUTEX_INITIALIZER;
static struct set *sets;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void collect(struct set *set) {
    if (set->is_wired && now_ns() - set->touched_ns > UNWIRE_AFTER_NS) {
        set->is_wired = false;
        books.unwirings += set->committed_bytes > 0;
    }
}

static void touch(struct set *set) {
    collect(set);
    set->is_wired = set->is_resident;
    set->touched_ns = now_ns();
}

void residency_note_submission(void) {
    pthread_mutex_lock(&kernel_lock);
    for (struct set *set = sets; set; set = set->next)
        touch(set);
    pthread_mutex_unlock(&kernel_lock);
}

int64_t residency_wired_bytes(void) {
    int64_t bytes = 0;
    pthread_mutex_lock(&kernel_lock);
    for (struct set *set = sets; set; set = set->next) {
        collect(set);
        bytes += set->is_wired ? set->committed_bytes : 0;
    }
    pthread_mutex_unlock(&kernel_lock);
    return bytes;
}

static void enter(struct set *set) {
    books.overlaps += set->callers++ > 0;
}

static void add_many(struct set *self, SEL selector, const id *allocations, uintptr_t count) {
    enter(self);
    for (uintptr_t i = 0; i < count; i++) {
        struct member *member = malloc(sizeof *member);
        *member = (struct member){(id)SEND_0(allocations[i], "retain")};
        DL_APPEND(self->members, member);
    }
    self->callers--;
}

/* nil stands for every member. */
static void remove_one(struct set *self, SEL selector, id allocation) {
    enter(self);
    for (struct member *member = self->members; member; member = member->next)
        member->is_leaving |= !allocation || member->allocation == allocation;
    self->callers--;
}

static void add_one(struct set *self, SEL selector, id allocation) {
    SEND(self, "addAllocations:count:", (uintptr_t)&allocation, 1);
}

static void remove_many(struct set *self, SEL selector, const id *allocations, uintptr_t count) {
    for (uintptr_t i = 0; i < count; i++)
        remove_one(self, selector, allocations[i]);
}

static void remove_all(struct set *self, SEL selector) {
    remove_one(self, selector, nil);
}

static void commit(struct set *self) {
    enter(self);
    int64_t bytes = 0;
    struct member *staying = NULL;
    for (struct member *member = self->members, *next; member; member = next) {
        next = member->next;
        if (member->is_leaving) {
            SEND_0(member->allocation, "release");
            free(member);
        } else {
            bytes += (int64_t)SEND_0(member->allocation, "allocatedSize");
            DL_APPEND(staying, member);
        }
    }
    self->members = staying;
    self->committed_bytes = bytes;
    self->callers--;
}

static uintptr_t allocation_count(struct set *self) {
    enter(self);
    uintptr_t count = 0;
    for (struct member *member = self->members; member; member = member->next)
        count += !member->is_leaving;
    self->callers--;
    return count;
}

static uintptr_t allocated_size(struct set *self) {
    enter(self);
    self->callers--;
    return (uintptr_t)self->committed_bytes;
}

static uintptr_t contains(struct set *self, SEL selector, id allocation) {
    enter(self);
    bool is_member = false;
    for (struct member *member = self->members; member; member = member->next)
        is_member |= member->allocation == allocation && !member->is_leaving;
    self->callers--;
    return is_member;
}

/* The stand-in for NSArray cannot hold them. */
static id all_allocations(struct set *self) {
    enter(self);
    self->callers--;
    return nil;
}

static void set_resident(struct set *self, bool is_resident) {
    enter(self);
    books.requests += is_resident;
    if (is_resident && books.request_ms > 0)
        usleep(books.request_ms * 1000);
    pthread_mutex_lock(&kernel_lock);
    self->is_resident = is_resident;
    touch(self);
    pthread_mutex_unlock(&kernel_lock);
    self->callers--;
}

static void request_residency(struct set *self) {
    set_resident(self, true);
}

static void end_residency(struct set *self) {
    set_resident(self, false);
}

static void deallocate(struct set *self, SEL selector) {
    remove_all(self, selector);
    commit(self);
    pthread_mutex_lock(&kernel_lock);
    DL_DELETE(sets, self);
    pthread_mutex_unlock(&kernel_lock);
    message_send_as(OBJECT, (id)self, selector, (uintptr_t[4]){0});
}

id residency_set(void) {
    struct set *set = object_new(SET, sizeof *set);
    pthread_mutex_lock(&kernel_lock);
    DL_APPEND(sets, set);
    pthread_mutex_unlock(&kernel_lock);
    return (id)set;
}

void residency_define_classes(void) {
    static const struct method METHODS[] = {
        {"addAllocation:", add_one},
        {"addAllocations:count:", add_many},
        {"removeAllocation:", remove_one},
        {"removeAllocations:count:", remove_many},
        {"removeAllAllocations", remove_all},
        {"commit", commit},
        {"allocationCount", allocation_count},
        {"allocatedSize", allocated_size},
        {"containsAllocation:", contains},
        {"allAllocations", all_allocations},
        {"requestResidency", request_residency},
        {"endResidency", end_residency},
        {"dealloc", deallocate},
        {NULL},
    };
    SET = object_define("SimResidencySet", object_define("SimBaseSet", OBJECT, METHODS), NULL);
}
