#pragma once

#define VRAMGOV_VERSION "0.1.0"
