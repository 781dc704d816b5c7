/* The version of the library and the command. */
#pragma once

#define VRAMGOV_VERSION "0.1.0"
