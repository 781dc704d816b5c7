/* The commands of Darwin's fcntl that darwin_pipes.c adds to Linux. */
#pragma once

#define F_SETNOSIGPIPE 73
#define F_GETNOSIGPIPE 74
