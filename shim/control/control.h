/* Carries out the requests in this process's mailbox. For the worker. */
#pragma once

/* Serves one, if one has come. */
void control_serve(void);
