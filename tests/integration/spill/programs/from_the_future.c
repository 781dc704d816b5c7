int cuLaunchSomethingNew(void);

int launch_something_new(void) {
    return cuLaunchSomethingNew();
}
