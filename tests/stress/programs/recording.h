/* Stream captures and their graphs, and the program's own duty not to ruin them. */
#pragma once

#include "tests/stress/programs/actor.h"

/* Replaces the actor's graph. The capture stays open for at least `microseconds`. */
void recording_capture(struct actor *actor, CUstreamCaptureMode mode, unsigned microseconds);
void recording_capture_in_any_mode(struct actor *actor);
void recording_replay(struct actor *actor);
void recording_drop_graph(struct actor *actor);

bool recording_is_under_way(void);
uint64_t recording_capture_count(void);
uint64_t recording_replay_count(void);

/* These never wait. If one gives true, no capture that forbids the call begins until its end. */
bool recording_admit_unsafe_call(const struct actor *actor);
void recording_end_unsafe_call(const struct actor *actor);
bool recording_admit_legacy_stream(void);
void recording_end_legacy_stream(void);
