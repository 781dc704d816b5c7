/* Frameworks whose caches vramgov cannot reach, and the options of their own that can. */
#pragma once

/* Logs one line for each that is loaded and has not had its line yet. */
void advice_give(void);

/* As in struct backend. */
const char *advice_hidden_cache(void);
