"""From a day's drive to a map.

    sources   folders -> photos and videos
    plan      photos and videos -> frames with times (clock) and positions (photos, track)
    route     frames -> drives and stretches
    assess    frames -> what the model sees, here or on a service (remote), saved as it comes (store)
    publish   frames, stretches and people's corrections -> condition -> tables and report

`run.run_survey` takes these steps in turn.
"""
