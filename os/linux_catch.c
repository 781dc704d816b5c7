/* try { ... } catch (...) for C. */
#include <setjmp.h>
#include <stddef.h>
#include <unwind.h>

#include "os/os.h"

static _Thread_local jmp_buf *handler;
static _Thread_local struct _Unwind_Exception *caught;

/* The unwinder calls a frame's personality routine twice: to ask whether the frame handles the
 * exception, and again once every frame below it has been cleaned up. */
__attribute__((used)) static _Unwind_Reason_Code
handle_everything(int version, _Unwind_Action actions, _Unwind_Exception_Class kind,
                  struct _Unwind_Exception *exception, struct _Unwind_Context *context) {
    (void)version, (void)kind, (void)context;
    if (actions & _UA_FORCE_UNWIND) /* thread cancellation is not ours to stop */
        return _URC_CONTINUE_UNWIND;
    if (actions & _UA_SEARCH_PHASE)
        return _URC_HANDLER_FOUND;
    caught = exception;
    longjmp(*handler, 1);
}

__attribute__((noinline)) static void call_in_handling_frame(void (*function)(void *),
                                                             void *argument) {
    function(argument);
    /* Applies to the whole frame; standing last, it also rules out a tail call. 0x1b encodes a
     * 32-bit relative address. */
    __asm__ volatile(".cfi_personality 0x1b, handle_everything");
}

/* Where the C++ runtime is hidden, the exception leaks. */
static void dispose_of_exception(void *library) {
    void *(*begin_catch)(void *) = os_symbol(library, "__cxa_begin_catch");
    void (*end_catch)(void) = os_symbol(library, "__cxa_end_catch");
    if (begin_catch && end_catch) {
        begin_catch(caught);
        end_catch();
    }
}

bool os_call_catching(void *library, void (*function)(void *), void *argument) {
    jmp_buf here;
    jmp_buf *outer = handler;
    handler = &here;
    if (setjmp(here) != 0) {
        handler = outer;
        dispose_of_exception(library);
        return false;
    }
    call_in_handling_frame(function, argument);
    handler = outer;
    return true;
}
