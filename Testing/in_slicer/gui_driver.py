"""Operates Slicer's main window with Qt's mouse and key events, on controls that a user can see."""

import time

import ctk
import numpy as np
import qt
import slicer

TIMEOUT_SECONDS = 1200
MIN_CONTRAST = 4.5


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"Timeout after {TIMEOUT_SECONDS} s."
        slicer.app.processEvents()
        time.sleep(0.02)


def process_events(seconds=0.5):
    """Run the event loop long enough for the panels' timers."""
    deadline = time.monotonic() + seconds
    wait_until(lambda: time.monotonic() > deadline)
    slicer.app.processEvents()


def finish(controls):
    """Wait for the runs of `controls`, and fail if they show an error."""
    from oncoslice.panels import widgets

    process_events()
    wait_until(lambda: controls.run is None)
    process_events()
    assert controls.status.styleSheet != widgets.ERROR, controls.status.text


def set_theme(name):
    slicer.app.setStyle(f"{name.title()} Slicer")
    slicer.app.setPalette(slicer.app.style().standardPalette())


def open_panel(module):
    slicer.util.selectModule(module)
    process_events()
    return slicer.util.getModuleWidget(module)


def find_button(text):
    """Return the visible button or collapsible heading whose caption starts with `text`."""
    parent = get_scroll_area()
    buttons = [button for button in parent.findChildren("QAbstractButton") if button.visible]
    matches = [button for button in buttons if button.text.startswith(text)]
    assert matches, f"No button {text!r} among {[button.text for button in buttons]}."
    return min(matches, key=lambda button: len(button.text))


def get_scroll_area():
    module_panel = slicer.util.findChild(slicer.util.mainWindow(), "ModulePanel")
    return module_panel.findChildren("QScrollArea")[0]


def send_mouse_event(widget, position, event_type, button=qt.Qt.LeftButton, is_pressed=False):
    points = qt.QPointF(position), qt.QPointF(widget.mapToGlobal(position))
    changed = qt.Qt.NoButton if event_type == qt.QEvent.MouseMove else button
    event = qt.QMouseEvent(event_type, *points, changed, button if is_pressed else 0, qt.Qt.NoModifier)
    slicer.app.sendEvent(widget, event)


def drag(widget, positions, button=qt.Qt.LeftButton):
    """Press at the first position, and release at the last."""
    send_mouse_event(widget, positions[0], qt.QEvent.MouseMove)
    send_mouse_event(widget, positions[0], qt.QEvent.MouseButtonPress, button, True)
    for position in positions[1:]:
        send_mouse_event(widget, position, qt.QEvent.MouseMove, button, True)
    send_mouse_event(widget, positions[-1], qt.QEvent.MouseButtonRelease, button)
    process_events()


def click(widget, position=None):
    """Scroll to a widget, or to the button with this caption, and click whatever is on top there."""
    name, widget = str(widget), find_button(widget) if isinstance(widget, str) else widget
    assert widget.visible and widget.enabled, f"{name} is hidden or disabled."
    position = position or qt.QPoint(widget.width // 2, min(widget.height // 2, 10))
    area, window = get_scroll_area(), slicer.util.mainWindow()
    content_position = widget.mapTo(area.widget(), position)
    area.ensureVisible(0, content_position.y())
    target = window.childAt(widget.mapTo(window, position))
    assert target == widget or widget.isAncestorOf(target), f"{name} is covered by {target}."
    (target if target.focusPolicy else widget).setFocus()
    drag(target, [target.mapFromGlobal(widget.mapToGlobal(position))])


def show_tab(panel, title):
    tabs = panel.form.pages.widget
    click(tabs, tabs.tabRect([tabs.tabText(index) for index in range(tabs.count)].index(title)).center())


def click_row(table, row):
    click(table.viewport(), table.visualRect(table.model().index(row, 0)).center())


def press_key(key, modifiers=qt.Qt.NoModifier, text=""):
    window = slicer.util.mainWindow()
    slicer.app.setActiveWindow(window)  # Xvfb has no window manager to do so.
    for event_type in qt.QEvent.KeyPress, qt.QEvent.KeyRelease:
        slicer.app.sendEvent(window.focusWidget() or window, qt.QKeyEvent(event_type, key, modifiers, text))


def press_shortcut(character):
    press_key(ord(character), qt.Qt.AltModifier)
    process_events()


def type_text(text):
    """Replace the text of the focused box."""
    press_key(qt.Qt.Key_A, qt.Qt.ControlModifier)
    for character in str(text):
        press_key(0, text=character)
    process_events()
    if popup := slicer.app.activePopupWidget():  # A path's completions.
        popup.hide()


def fill_form(panel, **values):
    """Type each value into the box with this form key."""
    for key, value in values.items():
        click(widget := panel.form.fields[key].widget)
        type_text(value)
        press_key(qt.Qt.Key_Tab)
        assert panel.form[key] in (value, str(value)), f"{widget} has {panel.form[key]!r}."
    process_events()


def choose(widget, text):
    """Open a combo box or node selector, and select the item that starts with `text`."""
    box = widget if widget.inherits("QComboBox") else widget.findChildren("QComboBox")[0]
    row = box.findText(text, qt.Qt.MatchStartsWith)
    assert row >= 0, f"No item {text!r}."
    click(box)
    view = box.view()
    drag(view.viewport(), [view.visualRect(view.model().index(row, 0, view.rootIndex())).center()])
    assert box.currentIndex == row and not view.visible, f"{text!r} was not selected."


def click_and_choose_directory(caption, directory):
    """Click a button, and complete the modal file dialog that it opens."""

    def accept_dialog():
        if (dialog := slicer.app.activeModalWidget()) and dialog.inherits("QFileDialog"):
            dialog.findChildren("QLineEdit")[0].text = str(directory)
            dialog.accept()

    directory.mkdir(parents=True)
    timer = qt.QTimer()
    timer.connect("timeout()", accept_dialog)
    timer.start(200)
    click(caption)
    timer.stop()


def drag_in_view(point_ras, length=0, button=qt.Qt.LeftButton):
    """Click at a point in the red slice view, or drag from it over `length` pixels."""
    slice_widget = slicer.app.layoutManager().sliceWidget("Red")
    node, view = slice_widget.mrmlSliceNode(), slice_widget.sliceView().findChildren("QOpenGLWidget")[0]
    node.JumpSliceByOffsetting(*point_ras)
    process_events()
    x, y, *_ = np.linalg.solve(slicer.util.arrayFromVTKMatrix(node.GetXYToRAS()), (*point_ras, 1))
    x, y = round(x / view.devicePixelRatioF()), view.height - 1 - round(y / view.devicePixelRatioF())
    drag(view, [qt.QPoint(x + offset, y) for offset in range(0, length + 1, 4)], button)
    slicer.app.sendEvent(view, qt.QEvent(qt.QEvent.Leave))


def compute_contrast(*colors):
    channels = np.array([(color.redF(), color.greenF(), color.blueF()) for color in colors])
    linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
    luminances = linear @ (0.2126, 0.7152, 0.0722) + 0.05
    return luminances.max() / luminances.min()


def check_layout(panel, *unscrolled_widgets):
    """Leave and reopen a panel, and check that its text is whole and legible.

    `unscrolled_widgets` must be visible without scrolling, on a screen of at least 1080 rows.
    """
    open_panel("Data")
    open_panel(panel.moduleName)
    area = get_scroll_area()
    area.verticalScrollBar().value = 0
    assert area.horizontalScrollBar().maximum == 0, "The panel is wider than its viewport."
    for label in panel.parent.findChildren("QLabel"):
        if label.visible and label.enabled and label.text:
            assert label.height >= label.heightForWidth(label.width), f"{label.text!r} is clipped."
            contrast = compute_contrast(
                *map(label.palette.color, (qt.QPalette.WindowText, qt.QPalette.Window))
            )
            assert contrast >= MIN_CONTRAST, f"{label.text!r} has a contrast of {contrast:.1f}."
    for widget in unscrolled_widgets if slicer.util.mainWindow().height >= 1000 else ():
        assert widget.visibleRegion().boundingRect().height() == widget.height, f"{widget} needs scrolling."


def list_logged_errors():
    """Return the errors in the application log, which include exceptions in slots and observers."""
    log = slicer.app.errorLogModel()
    levels = [log.sourceModel.index(row, 2).data() for row in range(log.logEntryCount())]
    rows = [row for row, level in enumerate(levels) if level in ("Error", "Critical", "Fatal")]
    return [log.logEntryDescription(row) for row in rows]


def save_screenshot(path):
    slicer.util.forceRenderAllViews()
    window = slicer.util.mainWindow()
    image = ctk.ctkWidgetsUtils.grabWidget(window)
    assert image.copy(0, 0, image.width(), image.height() - window.statusBar().height).save(str(path))
