"""Helpers that drive a page as a user does, by keys and clicks."""

from playwright.sync_api import expect


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def click_element(page, selector):
    page.click(selector)
    wait_until_idle(page)


def open_page(page, address):
    page.goto(address)
    wait_until_idle(page)
