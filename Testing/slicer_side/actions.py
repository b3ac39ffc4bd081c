"""User actions that several tests perform."""


def click_and_wait(host, button, controls, *dialog_answers):
    """Click `button`, and wait for the run that `controls` show."""
    if dialog_answers:
        host.user.answers = list(dialog_answers)
    host.click(button)
    host.finish(controls)


def click_apply(host, panel):
    click_and_wait(host, panel.controls.start_button, panel.controls)
    return panel.results.result
